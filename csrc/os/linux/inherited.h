/* Keeping a child from disturbing its parent through the descriptors that it inherited. */
#ifndef SHS_OS_LINUX_INHERITED_H
#define SHS_OS_LINUX_INHERITED_H

#include <stddef.h>

#include "os/handle.h"

/* The descriptors whose positions this process no longer shares with its parent. */
struct shs_os_own_files {
  int *fds;
  size_t count, capacity;
};

/* Deals with each descriptor above 2, apart from `kept` and `link`.
 *
 * A pipe or socket is replaced by a descriptor that allows nothing. Its number stays in use, so a
 * stale write cannot reach another file.
 *
 * A file is opened again at the same position, unless the parent is writing it from start to end
 * without O_APPEND: only a shared position keeps those writes and the child's from overlapping. */
int shs_os_part_from_parent(const struct shs_os_handle *kept, size_t count,
                            struct shs_os_handle link, struct shs_os_own_files *files);
/* In a child of that process: opens those files once more. */
void shs_os_reopen_own_files(const struct shs_os_own_files *files);

/* Closes every descriptor above 2. */
void shs_os_close_inherited(void);

#endif
