/* Times and deadlines in the forms that system calls take. Only the os layer uses these. */
#ifndef SHS_OS_TIMEOUT_H
#define SHS_OS_TIMEOUT_H

#include <limits.h>
#include <time.h>

#include "os/system.h"

static inline struct timespec to_timespec(int64_t time) {
  return (struct timespec){time / SHS_SECOND, time % SHS_SECOND};
}

/* Rounded up, so that a wait never ends early. */
static inline int milliseconds_until(int64_t deadline) {
  int64_t left = deadline - shs_os_now();
  if (left <= 0)
    return 0;
  return left / SHS_MILLISECOND < INT_MAX ? (int)(left / SHS_MILLISECOND) + 1 : INT_MAX;
}

#endif
