/* Exchange with programs that speak raw CUDA IPC. No token travels, so nothing is kept alive. */
#include "core/base/error.h"
#include "cuda/cuda.h"
#include "cuda/region.h"

int shs_cuda_export(const struct shs_storage *storage, struct shs_cuda_raw *raw) {
  struct shs_memory *memory = storage->memory;
  if (memory->kind != &shs_cuda_kind)
    return shs_fail(EINVAL, "the storage is on the host; copy it with s:to(\"cuda\") first");
  int status = shs_cuda_region_export(memory, &raw->handle);
  if (status < 0)
    return status;
  shs_memory_mark(memory, SHS_MEMORY_PUBLISHED);
  const struct shs_cuda_block *block = shs_cuda_region_of(memory)->block;
  raw->device = memory->device;
  raw->offset = (size_t)(shs_storage_data(storage) - block->base);
  shs_cuda_lock();
  raw->block_bytes = block->bytes;
  shs_cuda_unlock();
  return 0;
}

/* Only a live storage keeps the allocator from handing those bytes out again. */
static int open_own(const struct shs_cuda_region *parts, size_t offset,
                    struct shs_memory **memory) {
  shs_cuda_lock();
  const struct shs_cuda_chunk *chunk = shs_cuda_chunk_at(parts->block, offset);
  const char *base = chunk != NULL ? parts->block->base + chunk->offset : NULL;
  shs_cuda_unlock();
  *memory = base != NULL ? shs_cuda_region_find(base) : NULL;
  shs_cuda_region_abandon(parts);
  if (*memory == NULL)
    return shs_fail(ESTALE, "the handle is this process's own, and no storage that it exported "
                            "is at that offset any more");
  return 0;
}

int shs_cuda_open(const struct shs_cuda_raw *raw, const struct shs_layout *layout,
                  struct shs_storage *storage) {
  int64_t count;
  size_t bytes, end;
  int status = shs_layout_measure(layout, &count, &bytes);
  if (status < 0 || (status = shs_cuda_check_device(raw->device)) < 0)
    return status;
  if (!shs_size(1, raw->offset, bytes, &end) || raw->offset % shs_types[layout->type].size != 0)
    return shs_fail(EINVAL, "no %s can be at offset %zu", shs_types[layout->type].name,
                    raw->offset);

  struct shs_cuda_region parts = {0};
  shs_cuda_lock();
  status = shs_cuda_block_open(raw->device, &raw->handle, end, &parts.block);
  shs_cuda_unlock();
  if (status < 0)
    return status;
  const char *start = parts.block->base + raw->offset;
  struct shs_memory *memory;
  status = parts.block->imported ? shs_cuda_region_open(&parts, raw->offset, bytes, &memory)
                                 : open_own(&parts, raw->offset, &memory);
  if (status < 0)
    return status;
  shs_memory_mark(memory, SHS_MEMORY_PUBLISHED);
  status = shs_storage_on(memory, (size_t)(start - memory->base), layout, false, storage);
  shs_memory_release(memory);
  return status;
}
