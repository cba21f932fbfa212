/* Shared libraries that are loaded on first use. They are never unloaded. */
#ifndef SHS_OS_LIBRARY_H
#define SHS_OS_LIBRARY_H

#include <stdbool.h>

/* NULL on failure, and then `*reason` lasts until this thread's next call here. */
void *shs_os_library_open(const char *path, const char **reason);
/* Whether the process has it already. */
bool shs_os_library_is_loaded(const char *path);
/* Stores the function's address, or NULL, in the function pointer at `slot`. */
bool shs_os_library_function(void *library, const char *name, void *slot);
/* Sets GNU OpenMP to one thread, if the process has it. A forked child would wait for the others.
 */
void shs_os_limit_openmp(void);

#endif
