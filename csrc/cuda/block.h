/* A block is one allocation of the CUDA runtime, made here or imported. CUDA exports only whole
 * blocks, and refuses to import a process's own. Blocks are guarded by shs_cuda_lock. */
#ifndef SHS_CUDA_BLOCK_H
#define SHS_CUDA_BLOCK_H

#include "cuda/runtime.h"

struct shs_cuda_block {
  char *base;
  size_t bytes;
  int device;
  size_t users;
  bool imported;
  bool measured; /* otherwise `bytes` is only the most that anyone has claimed */
  bool has_handle;
  shs_cudart_handle handle;
  struct shs_cuda_chunk *chunks;       /* the allocator's */
  struct shs_cuda_block *next, **link; /* among those that have a handle */
};

/* Each gives a block with one more user. Opening a handle that this process exported or has open
 * gives that same block. -EINVAL if it is shorter than `least_bytes`. */
int shs_cuda_block_allocate(int device, size_t bytes, struct shs_cuda_block **block);
int shs_cuda_block_open(int device, const shs_cudart_handle *handle, size_t least_bytes,
                        struct shs_cuda_block **opened);
/* The last user frees or closes it. No queued work may still touch it then. */
void shs_cuda_block_release(struct shs_cuda_block *block);

int shs_cuda_block_export(struct shs_cuda_block *block, shs_cudart_handle *handle);

struct shs_cuda_block_totals {
  size_t own_blocks, own_bytes, imported_blocks, imported_bytes;
};
const struct shs_cuda_block_totals *shs_cuda_block_totals(int device);

#endif
