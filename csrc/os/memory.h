/* Anonymous files, their pages, and mappings. */
#ifndef SHS_OS_MEMORY_H
#define SHS_OS_MEMORY_H

#include "os/file.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum shs_map_mode { SHS_MAP_READ, SHS_MAP_PRIVATE, SHS_MAP_SHARED };

/* A new anonymous file of mode 0600 that can grow but never shrink. Returns its descriptor. */
int shs_os_anonymous_file(const char *label);
/* Opens descriptor `fd` of process `pid` afresh, for reading and writing, provided that it is an
 * anonymous file of this user with that label. Gives -ESTALE if it is not, or is not there. */
int shs_os_open_anonymous_file(int32_t pid, int fd, const char *label);

/* Backs a range with pages, growing the file to cover it, so that touching it cannot fault. */
int shs_os_reserve(int fd, uint64_t offset, uint64_t bytes);
/* Gives a range's pages back to the system. It then reads as zeros. */
int shs_os_punch(int fd, uint64_t offset, uint64_t bytes);

/* `offset` is a multiple of the page size, and `bytes` is not 0. */
int shs_os_map(int fd, uint64_t offset, size_t bytes, enum shs_map_mode mode, void **address);
/* Puts a shared, writable mapping in the place of the one at `address`, in one step. */
int shs_os_map_over(int fd, uint64_t offset, size_t bytes, void *address);
void shs_os_unmap(void *address, size_t bytes);
/* Whether the process has a limit on its address space, as from ulimit -v. */
bool shs_os_limits_addresses(void);

#endif
