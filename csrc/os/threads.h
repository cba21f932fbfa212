/* Whether anything needs guarding against other threads. */
#ifndef SHS_OS_THREADS_H
#define SHS_OS_THREADS_H

#include <stdbool.h>
#include <sys/single_threaded.h>

/* True only if this process has no other thread. It costs one load. */
static inline bool shs_os_is_single_threaded(void) {
  return __libc_single_threaded != 0;
}

#endif
