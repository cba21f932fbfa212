#include "cuda/region.h"

#include "core/base/error.h"
#include "cuda/cuda.h"
#include "os/system.h"

static _Atomic size_t lent_bytes[SHS_CUDA_MAX_DEVICES];

/* In this order, since dropping the token lets the exporter free the block. */
void shs_cuda_region_abandon(const struct shs_cuda_region *parts) {
  if (parts->block != NULL && shs_cuda_is_running()) {
    if (parts->chunk != NULL) {
      shs_cuda_free(parts->chunk, parts->maybe_in_use);
    } else {
      shs_cuda_lock();
      shs_cuda_block_release(parts->block);
      shs_cuda_unlock();
    }
  }
  if (parts->exporter != NULL)
    shs_cuda_exporter_release(parts->exporter);
  shs_memory_release(parts->token);
}

int shs_cuda_region_adopt(const struct shs_cuda_region *parts, size_t offset, size_t bytes,
                          struct shs_memory **memory) {
  struct shs_cuda_region *region = shs_os_alloc(sizeof *region);
  *memory =
      region != NULL ? shs_memory_new(&shs_cuda_kind, parts->block->base + offset, bytes) : NULL;
  if (*memory == NULL) {
    shs_os_free(region);
    shs_cuda_region_abandon(parts);
    return shs_fail_system(-ENOMEM, "out of memory: cannot keep track of another storage");
  }
  *region = *parts;
  (*memory)->state.pointer = region;
  (*memory)->device = parts->block->device;
  return 0;
}

static void let_go(struct shs_escrow *escrow) {
  struct shs_cuda_region *region = (struct shs_cuda_region *)escrow;
  if (region->chunk != NULL && shs_cuda_is_running())
    lent_bytes[region->block->device] -= region->chunk->bytes;
  shs_cuda_region_abandon(region);
  shs_os_free(region);
}

void shs_cuda_region_destroy(struct shs_memory *memory) {
  struct shs_cuda_region *region = shs_cuda_region_of(memory);
  region->maybe_in_use = shs_cuda_may_be_in_use(memory);
  if (shs_cuda_is_running()) {
    if (region->chunk != NULL)
      lent_bytes[memory->device] += region->chunk->bytes;
    else if (region->maybe_in_use)
      (void)shs_cuda_wait(memory->device); /* the exporter cannot wait for this process's work */
  }
  shs_escrow_close(&region->escrow, let_go);
}

int shs_cuda_region_prepare(const struct shs_memory *memory) {
  const struct shs_cuda_exporter *exporter = shs_cuda_region_of(memory)->exporter;
  int status = shs_cuda_check_device(memory->device);
  if (status == 0 && exporter != NULL)
    status = shs_cuda_exporter_check(exporter);
  if (status == 0 && shs_cuda_may_be_in_use(memory))
    status = shs_cuda_wait(memory->device);
  return status;
}

static struct shs_memory_key owned_key(const char *base) {
  return (struct shs_memory_key){{(uintptr_t)base}};
}

int shs_cuda_region_export(struct shs_memory *memory, shs_cudart_handle *handle) {
  const struct shs_cuda_region *region = shs_cuda_region_of(memory);
  int status = shs_cuda_region_prepare(memory);
  if (status < 0)
    return status;
  shs_cuda_lock();
  status = shs_cuda_block_export(region->block, handle);
  shs_cuda_unlock();
  if (status == 0 && region->chunk != NULL) {
    struct shs_memory_key key = owned_key(memory->base);
    shs_process_lock();
    if (!memory->known)
      shs_memory_remember(memory, &key);
    shs_process_unlock();
  }
  return status;
}

struct shs_memory *shs_cuda_region_find(const char *base) {
  struct shs_memory_key key = owned_key(base);
  return shs_memory_look_up(&shs_cuda_kind, &key);
}

/* A token keeps the bytes only as long as its own exporter lives, so the exporter is in the key. */
int shs_cuda_region_open(const struct shs_cuda_region *parts, size_t offset, size_t bytes,
                         struct shs_memory **memory) {
  int status = shs_cuda_region_adopt(parts, offset, bytes, memory);
  if (status < 0)
    return status;
  struct shs_memory_key key = {{0, (uintptr_t)(*memory)->base, bytes, (uintptr_t)parts->exporter}};
  *memory = shs_memory_intern(*memory, &key);
  return 0;
}

static void add_device(int device, struct shs_cuda_stats *stats) {
  const struct shs_cuda_block_totals *totals = shs_cuda_block_totals(device);
  size_t allocated = shs_cuda_allocated_bytes(device), lent = lent_bytes[device];
  stats->blocks += totals->own_blocks;
  stats->live_bytes += allocated - lent;
  stats->lent_bytes += lent;
  stats->cached_bytes += totals->own_bytes - allocated;
  stats->imported_blocks += totals->imported_blocks;
  stats->imported_bytes += totals->imported_bytes;
}

void shs_cuda_stats(int device, struct shs_cuda_stats *stats) {
  *stats = (struct shs_cuda_stats){0};
  if (!shs_cuda_is_running())
    return;
  (void)shs_escrow_collect();
  shs_cuda_lock();
  for (int each = 0; each < SHS_CUDA_MAX_DEVICES; each++)
    if (device == each || device == SHS_CUDA_EVERY_DEVICE)
      add_device(each, stats);
  shs_cuda_unlock();
}
