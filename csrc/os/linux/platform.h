/* See os/platform.h. */
#ifndef SHS_OS_LINUX_PLATFORM_H
#define SHS_OS_LINUX_PLATFORM_H

#include <features.h>
#include <stdbool.h>

#define SHS_HIDDEN __attribute__((visibility("hidden")))

#ifdef __GLIBC__
#include <bits/pthreadtypes-arch.h>
#include <sys/single_threaded.h>

#define SHS_OS_ROBUST_FORMAT __SIZEOF_PTHREAD_MUTEX_T

static inline bool shs_os_is_single_threaded(void) {
  return __libc_single_threaded != 0;
}
#else
/* musl's mutex has the size of glibc's on x86-64, but other fields. */
#define SHS_OS_ROBUST_FORMAT 1040

static inline bool shs_os_is_single_threaded(void) {
  return false;
}
#endif

#endif
