/* See os/platform.h. */
#ifndef SHS_OS_WINDOWS_PLATFORM_H
#define SHS_OS_WINDOWS_PLATFORM_H

#include <stdbool.h>

#define SHS_HIDDEN
#define SHS_OS_ROBUST_FORMAT 2012

/* The system starts threads of its own in any process, as for Ctrl-C. */
static inline bool shs_os_is_single_threaded(void) {
  return false;
}

#endif
