#include "core/heap/optimistic.h"

#include <errno.h>

#include "core/heap/internal.h"

static uint32_t block_of(uint64_t id) {
  return (uint32_t)id & ((UINT32_C(1) << HEAP_INDEX_BITS) - 1);
}

/* Freeing raises the generation before anything else of the block changes. */
bool shs_optimistic_read_is_valid(const struct shs_optimistic_read *read) {
  uint32_t block = block_of(read->id);
  return (record_at(read->heap, block)->generation << HEAP_INDEX_BITS | block) == read->id;
}

static int map_block(struct shs_optimistic_read *read) {
  int status = shs_heap_map_tables(read->heap);
  if (status < 0)
    return status;
  if (block_of(read->id) >= capacity(read->heap, RECORDS))
    return -ESTALE;
  const struct record *record = record_at(read->heap, block_of(read->id));
  struct extent extent = {.offset = __atomic_load_n(&record->extent.offset, __ATOMIC_ACQUIRE),
                          .size = __atomic_load_n(&record->extent.size, __ATOMIC_ACQUIRE)};
  read->bytes = extent.size;
  status = shs_optimistic_read_is_valid(read)
               ? shs_heap_enter_window(read->heap, &extent, &read->window)
               : -ESTALE;
  if (status == 0)
    read->base = read->window->base + (extent.offset - read->window->start);
  return status;
}

int shs_optimistic_read_begin(const struct shs_memory *neighbour, uint64_t id,
                              struct shs_optimistic_read *read) {
  *read = (struct shs_optimistic_read){.id = id, .heap = block_memory(neighbour)->heap};
  shs_process_lock();
  int status = map_block(read);
  shs_process_unlock();
  return status;
}

void shs_optimistic_read_end(const struct shs_optimistic_read *read) {
  shs_process_lock();
  shs_heap_leave_window(read->heap, read->window);
  shs_process_unlock();
}
