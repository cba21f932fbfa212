/* Device memory as the layers above use it. Storages are made and shared through shs_cuda_kind,
 * like any others. Nothing loads the CUDA runtime until a device is asked for. */
#ifndef SHS_CUDA_CUDA_H
#define SHS_CUDA_CUDA_H

#include "core/storage.h"
#include "cuda/runtime.h"

#define SHS_CUDA_EVERY_DEVICE (-1)

extern const struct shs_kind shs_cuda_kind;

struct shs_cuda_stats {
  /* This process's own blocks: their bytes are live, lent or cached. */
  size_t blocks, live_bytes, lent_bytes, cached_bytes;
  size_t imported_blocks, imported_bytes;
};

/* Takes back what other processes have let go, then measures a device or all of them. */
void shs_cuda_stats(int device, struct shs_cuda_stats *stats);
/* Takes back the same, and frees every block that is then unused. */
int shs_cuda_empty_cache(void);

/* Page-locks host memory, at least until it is released or moved. Doing it again is harmless. */
int shs_cuda_pin(struct shs_memory *memory);
bool shs_cuda_is_pinned(const struct shs_memory *memory);
/* Unlocks the heap blocks that were kept locked for their next use. False if there were none. */
bool shs_cuda_unpin_idle(void);

/* Where a storage lies, for programs that speak raw CUDA IPC. */
struct shs_cuda_raw {
  int device;
  shs_cudart_handle handle;
  size_t block_bytes, offset;
};
int shs_cuda_export(const struct shs_storage *storage, struct shs_cuda_raw *raw);
/* `block_bytes` is not read. */
int shs_cuda_open(const struct shs_cuda_raw *raw, const struct shs_layout *layout,
                  struct shs_storage *storage);

#endif
