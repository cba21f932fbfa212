/* Sleeping on a word, for the robust lock. */
#ifndef SHS_OS_WINDOWS_MEMORY_WAIT_H
#define SHS_OS_WINDOWS_MEMORY_WAIT_H

#include <stdatomic.h>

#include "os/handle.h"

/* As shs_os_wait, but it also gives 0 once `other`, if that is set, is signalled. */
int shs_win32_wait(_Atomic uint32_t *word, uint32_t expected, int64_t deadline,
                   struct shs_os_handle other);

#endif
