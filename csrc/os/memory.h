/* Mappings of files. */
#ifndef SHS_OS_MEMORY_H
#define SHS_OS_MEMORY_H

#include <stddef.h>

#include "os/file.h"

enum shs_map_mode { SHS_MAP_READ, SHS_MAP_PRIVATE, SHS_MAP_SHARED };

/* A mapping's offset is a multiple of this power of two. */
size_t shs_os_map_alignment(void);
/* The range lies within the file. An empty one still gets an address of its own. The mapping
 * outlasts the handle. */
int shs_os_map(struct shs_os_handle file, uint64_t offset, size_t bytes, enum shs_map_mode mode,
               void **address);
/* Puts a shared, writable mapping in the place of the one at `address`, in one step. -EOPNOTSUPP if
 * the system cannot. */
int shs_os_map_over(struct shs_os_handle file, uint64_t offset, size_t bytes, void *address);
/* Ends the whole of a mapping. */
void shs_os_unmap(void *address, size_t bytes);
/* Writes part of a shared mapping to its disk, and waits. */
int shs_os_flush_mapping(void *address, size_t bytes);
/* Whether the process has a limit on its address space, as from ulimit -v. */
bool shs_os_limits_addresses(void);

#endif
