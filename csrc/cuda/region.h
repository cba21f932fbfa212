/* A region is the state of a device memory: its place in a block, and what keeps it there.
 *
 *   owned     a chunk of this process's allocator, kept in escrow while others have it
 *   borrowed  received in a reference, even from this process itself; a token keeps it
 *   raw       opened from a bare CUDA handle, whose exporter is trusted to keep it */
#ifndef SHS_CUDA_REGION_H
#define SHS_CUDA_REGION_H

#include "core/memory/escrow.h"
#include "cuda/allocator.h"
#include "cuda/exporter.h"

struct shs_cuda_region {
  struct shs_escrow escrow; /* first, so that letting go of it finds the region */
  struct shs_cuda_block *block;
  struct shs_cuda_chunk *chunk;       /* if owned; otherwise the region is a user of the block */
  struct shs_memory *token;           /* if borrowed */
  struct shs_cuda_exporter *exporter; /* if borrowed */
  bool maybe_in_use;
};

static inline struct shs_cuda_region *shs_cuda_region_of(const struct shs_memory *memory) {
  return memory->state.pointer;
}

/* The library's own work is finished when each call returns. Only through a raw pointer can there
 * be any queued, so memory whose pointer was never given out needs no waiting for. */
static inline bool shs_cuda_may_be_in_use(const struct shs_memory *memory) {
  return shs_memory_has(memory, SHS_MEMORY_EXPOSED);
}

/* Makes a memory that takes over all that `parts` has, or on failure lets go of it. */
int shs_cuda_region_adopt(const struct shs_cuda_region *parts, size_t offset, size_t bytes,
                          struct shs_memory **memory);
/* The same for bytes that were opened. If this process has a memory for them, it gives that one. */
int shs_cuda_region_open(const struct shs_cuda_region *parts, size_t offset, size_t bytes,
                         struct shs_memory **memory);
void shs_cuda_region_abandon(const struct shs_cuda_region *parts);
void shs_cuda_region_destroy(struct shs_memory *memory);

/* Checks that the memory can be used here and now, and waits for the work queued on it. */
int shs_cuda_region_prepare(const struct shs_memory *memory);

/* Does that, and gives its block's handle. An owned memory is listed, in case it is opened here. */
int shs_cuda_region_export(struct shs_memory *memory, shs_cudart_handle *handle);
/* A counted reference to the listed, owned memory that starts at `base`, or NULL. */
struct shs_memory *shs_cuda_region_find(const char *base);

#endif
