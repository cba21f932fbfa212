#include "core/heap/glimpse.h"

#include <errno.h>

#include "core/heap/internal.h"

static uint32_t block_of(uint64_t id) {
  return (uint32_t)id & ((UINT32_C(1) << HEAP_INDEX_BITS) - 1);
}

/* Freeing raises the generation before anything else of the block changes. */
bool shs_glimpse_is_valid(const struct shs_glimpse *glimpse) {
  uint32_t block = block_of(glimpse->id);
  return (record_at(glimpse->heap, block)->generation << HEAP_INDEX_BITS | block) == glimpse->id;
}

static int map_block(struct shs_glimpse *glimpse) {
  int status = shs_heap_map_tables(glimpse->heap);
  if (status < 0)
    return status;
  if (block_of(glimpse->id) >= capacity(glimpse->heap, RECORDS))
    return -ESTALE;
  const struct record *record = record_at(glimpse->heap, block_of(glimpse->id));
  struct extent extent = {.offset = __atomic_load_n(&record->extent.offset, __ATOMIC_ACQUIRE),
                          .size = __atomic_load_n(&record->extent.size, __ATOMIC_ACQUIRE)};
  glimpse->bytes = extent.size;
  status = shs_glimpse_is_valid(glimpse)
               ? shs_heap_enter_window(glimpse->heap, &extent, &glimpse->window)
               : -ESTALE;
  if (status == 0)
    glimpse->base = glimpse->window->base + (extent.offset - glimpse->window->start);
  return status;
}

int shs_glimpse_begin(const struct shs_memory *neighbour, uint64_t id,
                      struct shs_glimpse *glimpse) {
  *glimpse = (struct shs_glimpse){.id = id, .heap = block_memory(neighbour)->heap};
  shs_process_lock();
  int status = map_block(glimpse);
  shs_process_unlock();
  return status;
}

void shs_glimpse_end(const struct shs_glimpse *glimpse) {
  shs_process_lock();
  shs_heap_leave_window(glimpse->heap, glimpse->window);
  shs_process_unlock();
}
