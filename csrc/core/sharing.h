/* Sharing a storage of any content, and opening what another process shared. */
#ifndef SHS_CORE_SHARING_H
#define SHS_CORE_SHARING_H

#include "core/sharing/handle.h"
#include "core/storage.h"

/* Writes the storage's handle and returns its length. If `to` asks for another method or name, the
 * memory moves there first, and its views follow. NULL keeps the present method, and moves private
 * memory to the heap. Only `method`, `name` and `persist` are read. Memory that is published or
 * exposed refuses to move with -EBUSY; wrapped and device memory with -EINVAL. */
int shs_share(const struct shs_storage *storage, const struct shs_placement *to,
              char handle[SHS_MAX_HANDLE]);

/* Opens an untrusted handle or name. It waits until `deadline` for a name to appear (0 does not
 * wait), and gives -EINTR on a signal. */
int shs_open(const char *text, size_t length, int64_t deadline, struct shs_storage *storage);

/* Adds 1 or -1 to the references that belong to no process, where the memory has such a count. */
int shs_share_count(struct shs_memory *memory, int change);

#endif
