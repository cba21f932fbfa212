/* The caching allocator: it carves chunks from blocks, and keeps the blocks when the chunks are
 * freed, since cudaMalloc is slow and cudaFree waits for the whole device. Allocating and freeing
 * take shs_cuda_lock themselves, and the two queries run under it. */
#ifndef SHS_CUDA_ALLOCATOR_H
#define SHS_CUDA_ALLOCATOR_H

#include "cuda/block.h"

/* Neighbours are linked in address order, and two free ones are always merged. */
struct shs_cuda_chunk {
  struct shs_cuda_block *block;
  size_t offset, bytes;
  bool is_free;
  bool is_small; /* the whole block is for small chunks */
  struct shs_cuda_chunk *before, *after;
  struct shs_cuda_chunk *next, **link; /* in a bin, or in the list of pending frees */
};

/* At least `bytes`, and never empty. No queued work touches it. */
int shs_cuda_allocate(int device, size_t bytes, struct shs_cuda_chunk **chunk);
/* Never waits. If `maybe_in_use` by queued work, it is not reused until that has been
 * waited for. */
void shs_cuda_free(struct shs_cuda_chunk *chunk, bool maybe_in_use);

/* The chunk of one of this process's own blocks in which `offset` lies. */
const struct shs_cuda_chunk *shs_cuda_chunk_at(const struct shs_cuda_block *block, size_t offset);
/* The bytes of the chunks that have not been freed. */
size_t shs_cuda_allocated_bytes(int device);

#endif
