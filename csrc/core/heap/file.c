/* A heap's file, its header and the chunks of its tables. */
#include <inttypes.h>

#include "core/base/error.h"
#include "core/heap/internal.h"
#include "os/memory.h"
#include "os/probe.h"

static uint32_t chunk_count(uint32_t counts, enum table table) {
  return (counts >> (8 * table)) & UINT8_MAX;
}

static uint32_t with_another_chunk(uint32_t counts, enum table table) {
  return counts + (UINT32_C(1) << (8 * table));
}

static size_t chunk_bytes(enum table table, uint32_t chunk) {
  return chunk_entries(table, chunk) * entry_size(table);
}

int shs_heap_check_region(const struct heap *heap) {
  int status = shs_os_region_check(&heap->region);
  if (status == -EBADF)
    return shs_fail(EBADF, "the heap's descriptor (%d) was closed by other code",
                    shs_os_handle_number(heap->region.handle));
  return status < 0 ? shs_fail_system(status, "cannot check the heap's descriptor") : 0;
}

static int map_chunk(struct heap *heap, enum table table) {
  int status = shs_heap_check_region(heap);
  if (status < 0)
    return status;
  uint32_t chunk = chunk_count(heap->chunk_counts, table);
  void *entries = NULL;
  status = shs_os_region_map(&heap->region, heap->header->chunk_offsets[table][chunk],
                             chunk_bytes(table, chunk), &entries);
  if (status < 0)
    return shs_fail_system(status, "cannot map the heap's tables");
  SHS_ASSERT(shs_os_is_committed(entries, chunk_bytes(table, chunk)));
  heap->tables[table].chunks[chunk] = entries;
  heap->tables[table].capacity = capacity_of(table, chunk + 1);
  heap->chunk_counts = with_another_chunk(heap->chunk_counts, table);
  shs_usage.mappings++;
  return 0;
}

int shs_heap_map_new_chunks(struct heap *heap) {
  uint32_t counts = atomic_load_explicit(&heap->header->chunk_counts, memory_order_acquire);
  int status = 0;
  for (enum table table = 0; table < TABLE_COUNT; table++)
    while (status == 0 && chunk_count(heap->chunk_counts, table) < chunk_count(counts, table))
      status = map_chunk(heap, table);
  return status;
}

int shs_heap_grow_table(struct heap *heap, enum table table) {
  /* A heap with no magic number is still being made, and no other process knows of it. */
  SHS_ASSERT(heap->has_allocator_lock || heap->header->magic == 0);
  struct heap_header *header = heap->header;
  uint32_t chunk = chunk_count(heap->chunk_counts, table);
  if (chunk == HEAP_CHUNKS)
    return shs_fail(ENOMEM, "out of memory: a heap has room for %" PRIu32 " blocks and holds",
                    capacity_of(RECORDS, HEAP_CHUNKS));
  int status = shs_heap_check_region(heap);
  if (status < 0)
    return status;
  uint64_t offset = round_up(header->top, HEAP_CHUNK_ALIGNMENT);
  status = shs_os_region_commit(&heap->region, offset, chunk_bytes(table, chunk));
  if (status < 0)
    return shs_fail_system(status, "cannot grow the heap's tables");
  header->top = round_up(offset + chunk_bytes(table, chunk), HEAP_CHUNK_ALIGNMENT);
  header->chunk_offsets[table][chunk] = offset;
  SHS_STEP("heap.chunk_placed");
  atomic_store_explicit(&header->chunk_counts, with_another_chunk(heap->chunk_counts, table),
                        memory_order_release);
  return shs_heap_map_new_chunks(heap);
}

void shs_heap_unmap_tables(const struct heap *heap) {
  for (enum table table = 0; table < TABLE_COUNT; table++) {
    for (uint32_t chunk = 0; chunk < chunk_count(heap->chunk_counts, table); chunk++)
      shs_os_unmap(heap->tables[table].chunks[chunk], chunk_bytes(table, chunk));
    shs_usage.mappings -= chunk_count(heap->chunk_counts, table);
  }
}
