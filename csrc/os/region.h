/* A region is shared memory with no path. It lasts while any process of its user has it open, and
 * costs memory only where it is committed. */
#ifndef SHS_OS_REGION_H
#define SHS_OS_REGION_H

#include <stddef.h>

#include "os/handle.h"

/* Offsets of mappings are multiples of this, which suits every system and page size. */
#define SHS_OS_REGION_ALIGNMENT 65536

struct shs_os_region {
  struct shs_os_handle handle;
  uint64_t id;   /* tells it from any other that exists */
  uint64_t size; /* when it was opened; nothing beyond that had been committed */
};

/* The label must be unique, so it has random digits. A system that fixes a region's size in advance
 * refuses to commit beyond `capacity`. */
int shs_os_region_create(const char *label, uint64_t capacity, struct shs_os_region *region);
/* Opens the region with that label, which process `pid` has open under that handle's `number`.
 * -ESTALE if it is not to be found, and -EACCES if it is another user's. */
int shs_os_region_attach(const char *label, int32_t pid, int32_t number,
                         struct shs_os_region *region);
/* For a program that inherited a region's handle. A failure closes it. */
int shs_os_region_adopt(struct shs_os_handle handle, struct shs_os_region *region);
/* The region may be a zeroed one. Its mappings stay. */
void shs_os_region_close(struct shs_os_region *region);

/* -EBADF if other code has closed the handle, as a host that becomes a daemon does. */
int shs_os_region_check(const struct shs_os_region *region);
/* False if this process has changed its user since, and so cannot take a liveness lock. */
bool shs_os_region_is_accessible(const struct shs_os_region *region);

/* Backs a range with pages, so that touching it cannot fault. Pages that were never committed then
 * read as zeros. If some were discarded and may not, this gives SHS_OS_NOT_ZEROED. */
int shs_os_region_commit(const struct shs_os_region *region, uint64_t offset, uint64_t bytes);
#define SHS_OS_NOT_ZEROED 1
/* Gives whole pages back to the system. Commit them again before they are touched. */
int shs_os_region_discard(const struct shs_os_region *region, uint64_t offset, uint64_t bytes);
/* The range need not be committed yet. shs_os_unmap ends the mapping. */
int shs_os_region_map(const struct shs_os_region *region, uint64_t offset, size_t bytes,
                      void **address);
/* For assertions: false if part of a mapped range is known not to be committed. */
bool shs_os_is_committed(const void *address, size_t bytes);

/* A liveness lock is one of a region's numbered locks, which the system releases however its
 * process ends. Others test it to learn whether that process lives. A zeroed one is not held. */
struct shs_os_liveness {
  struct shs_os_handle handle; /* while a forked child would inherit it */
  void *mapping;               /* after that */
};

/* Never waits: -EAGAIN if it is held. */
int shs_os_liveness_acquire(const struct shs_os_region *region, uint32_t number,
                            struct shs_os_liveness *lock);
/* Ties it to this process: no child inherits it, and closing every descriptor does not release it.
 * After a failure it is held as before. */
int shs_os_liveness_bind(struct shs_os_liveness *lock);
/* A forked child first clears `mapping`, which it did not inherit. */
void shs_os_liveness_release(struct shs_os_liveness *lock);
/* False only when it is known to be free. */
bool shs_os_liveness_is_held(const struct shs_os_region *region, uint32_t number);

#endif
