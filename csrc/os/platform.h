/* What differs between systems and must be known at compile time. Each system's file defines:
 *
 * - SHS_HIDDEN, which marks a variable as internal, so that reaching it costs less.
 * - SHS_OS_ROBUST_FORMAT, the layout of a robust lock. Builds that differ cannot share one.
 * - shs_os_is_single_threaded(), true only if this process has no other thread, at one load. */
#ifndef SHS_OS_PLATFORM_H
#define SHS_OS_PLATFORM_H

#ifdef _WIN32
#include "os/windows/platform.h"
#else
#include "os/linux/platform.h"
#endif

#endif
