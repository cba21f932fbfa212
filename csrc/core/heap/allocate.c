/* Finding a block for a request. In order of preference: a cached one, which needs no lock but its
 * record's; one from the warm lists; new pages; and memory that a sweep or cooling gives back. */
#include <inttypes.h>

#include "core/base/error.h"
#include "core/heap/internal.h"
#include "os/probe.h"
#include "os/system.h"

#define SMALLEST_GROWTH (UINT64_C(256) << 10)

static uint64_t block_size(uint64_t bytes) {
  uint64_t size = round_up(bytes > 0 ? bytes : 1, HEAP_ALIGNMENT);
  if (size > LARGEST_CACHED || size <= UINT64_C(16) * HEAP_ALIGNMENT)
    return size;
  return round_up(size, UINT64_C(1) << (60 - __builtin_clzll(size)));
}

static uint32_t cache_depth(uint64_t size) {
  return size * CACHE_DEPTH <= BYTES_PER_CACHE ? CACHE_DEPTH : (uint32_t)(BYTES_PER_CACHE / size);
}

/* A cached block of that size with its record locked, or 0. */
static uint32_t take_cached(struct heap *heap, uint64_t size) {
  struct block_cache *cache = &heap->caches[shs_heap_bin(size)];
  while (cache->count > 0) {
    uint32_t block = cache->blocks[--cache->count];
    struct record *record = shs_heap_try_record(heap, block);
    if (record == NULL)
      continue;
    if (state_of(record) == RECORD_CACHED && record->extent.size == size)
      return block;
    shs_heap_unlock_record(record);
  }
  return 0;
}

/* The same, from the blocks that this process sent away and their receivers have since freed. A
 * producer thus reuses a few blocks, which stay in its CPU's cache, and never needs the lists. */
static uint32_t take_returned(struct heap *heap, uint64_t size) {
  for (struct sent_blocks *sent = &heap->sent; sent->first != sent->end; sent->first++) {
    struct sent_block oldest = sent->ring[sent->first % SENT_BLOCKS];
    struct record *record = shs_heap_try_record(heap, oldest.block);
    if (record == NULL)
      break;
    bool is_cached = state_of(record) == RECORD_CACHED;
    uint64_t its_size = is_cached ? record->extent.size : 0;
    if (its_size == size) {
      sent->first++;
      return oldest.block;
    }
    bool is_still_held = (uint32_t)record->generation == oldest.generation;
    shs_heap_unlock_record(record);
    if (is_still_held)
      break;
    if (is_cached && its_size <= LARGEST_CACHED)
      shs_heap_list_cached(heap, oldest.block, its_size);
  }
  return 0;
}

/* The same, from the free anchored blocks with a size in that range. */
static uint32_t take_anchored(struct heap *heap, uint64_t least, uint64_t most) {
  uint32_t used = atomic_load_explicit(&heap->header->anchors_used, memory_order_relaxed);
  for (uint32_t slot = 0; slot < used; slot++) {
    uint64_t size = atomic_load_explicit(&heap->header->anchors[slot].size, memory_order_relaxed);
    uint32_t block = hold_block(anchor_word(heap, slot));
    if (size < least || size > most || block == 0 || block >= capacity(heap, RECORDS) ||
        state_of(record_at(heap, block)) != RECORD_CACHED)
      continue;
    struct record *record = shs_heap_lock_record(heap, block);
    if (state_of(record) == RECORD_CACHED && record->extent.size == size)
      return block;
    shs_heap_unlock_record(record);
  }
  return 0;
}

/* A free block that is on no list, with its record locked, or 0. An anchored large block may be
 * longer than the request, since new pages are taken whole. */
static uint32_t take_ready(struct heap *heap, uint64_t size) {
  bool is_small = size <= LARGEST_CACHED;
  uint32_t block = 0;
  if (atomic_load_explicit(&heap->header->anchors_used, memory_order_relaxed) != 0)
    block = take_anchored(heap, size, is_small ? size : round_up(size, shs_os_page_size()));
  if (block == 0 && is_small)
    block = take_cached(heap, size);
  return block == 0 && is_small ? take_returned(heap, size) : block;
}

/* Takes spare blocks for the cache. Their number starts at 0 and doubles with each call, so a
 * process that needs one block takes only one. */
static void fill_cache(struct heap *heap, uint64_t size) {
  struct block_cache *cache = &heap->caches[shs_heap_bin(size)];
  while (cache->count < cache->batch) {
    int block = shs_heap_take_warm(heap, size, false);
    if (block <= 0)
      break;
    leave_cached(heap, (uint32_t)block);
    cache->blocks[cache->count++] = (uint32_t)block;
  }
  if (cache->batch * 2 + 1 <= cache_depth(size) / 2)
    cache->batch = cache->batch * 2 + 1;
}

static int take_with_spares(struct heap *heap, uint64_t size, bool is_thorough) {
  int block = shs_heap_take_warm(heap, size, is_thorough);
  if (block > 0 && size <= LARGEST_CACHED)
    fill_cache(heap, size);
  return block;
}

static int take_from_lists(struct heap *heap, uint64_t size, bool is_thorough) {
  int block = shs_heap_lock_allocator(heap);
  if (block < 0)
    return block;
  block = take_with_spares(heap, size, is_thorough);
  shs_heap_unlock_allocator(heap);
  return block;
}

/* Cold pages for `size` bytes, or 0 if they would pass the limit. */
static int take_pages(struct heap *heap, uint64_t size) {
  int status = shs_heap_lock_allocator(heap);
  if (status < 0)
    return status;
  const struct totals *totals = &heap->header->totals;
  uint64_t page = shs_os_page_size(), needed = round_up(size, page);
  uint64_t room = round_up(heap->header->limit, page) - totals->taken - totals->warm;
  if (needed < SMALLEST_GROWTH && room >= SMALLEST_GROWTH)
    needed = SMALLEST_GROWTH;
  int block = needed <= room ? shs_heap_take_cold(heap, needed) : 0;
  shs_heap_unlock_allocator(heap);
  return block;
}

/* Gives 0 or SHS_OS_NOT_ZEROED. Reserving is slow, so the process lock is released for it. */
static int reserve(struct heap *heap, uint32_t block, uint64_t bytes) {
  int status = shs_heap_check_region(heap);
  if (status < 0)
    return status;
  const struct extent *extent = &record_at(heap, block)->extent;
  uint64_t offset = extent->offset, size = extent->size;
  SHS_ASSERT(!heap->has_seat_lock && !heap->has_allocator_lock);
  shs_process_unlock();
  status = shs_os_region_commit(&heap->region, offset, size);
  shs_process_lock();
  return status < 0
             ? shs_fail_system(status, "out of memory: cannot allocate %" PRIu64 " bytes", bytes)
             : status;
}

/* Puts new pages on the warm lists, and takes this block from them. Cooling comes last, since it
 * could otherwise punch those same pages every time. */
static int take_from_pages(struct heap *heap, uint32_t pages, uint64_t size) {
  int block = shs_heap_lock_allocator(heap);
  if (block < 0) {
    leave_cached(heap, pages);
    return block;
  }
  shs_heap_put_back(heap, pages);
  block = take_with_spares(heap, size, false);
  shs_heap_cool_down_to(heap, heap->header->warm_limit);
  return block;
}

/* A block from newly reserved pages, or 0 if they would pass the heap's limit. */
static int take_fresh(struct heap *heap, uint64_t bytes, bool *is_zero) {
  uint64_t size = block_size(bytes);
  int taken = take_pages(heap, size);
  if (taken <= 0)
    return taken;
  uint32_t pages = (uint32_t)taken;
  int status = reserve(heap, pages, bytes);
  SHS_STEP("heap.pages_reserved");
  if (status < 0) {
    shs_heap_give_up_pages(heap, pages);
    return status;
  }
  set_state(record_at(heap, pages), RECORD_OWNED);
  if (size < SMALLEST_GROWTH)
    return take_from_pages(heap, pages, size);
  *is_zero = status != SHS_OS_NOT_ZEROED;
  return taken;
}

__attribute__((noinline)) static int refuse(const struct heap *heap, uint64_t bytes) {
  const struct totals *totals = &heap->header->totals;
  uint64_t taken = totals->taken, limit = heap->header->limit, gaps = totals->warm;
  shs_error_set("out of memory: cannot allocate %" PRIu64 " bytes in a heap that uses %" PRIu64
                " of its limit of %" PRIu64 " (SHSTORE_HEAP_LIMIT)",
                bytes, taken, limit);
  if (gaps == 0 || taken > limit || bytes > limit - taken)
    return -ENOMEM;
  shs_error_set("%s: another %" PRIu64 " are in gaps between live storages, each too small; %s",
                shs_error_message(), gaps,
                heap->cannot_punch
                    ? "this system cannot punch holes in a file, so their pages cannot be reused"
                    : "raise the limit, or keep small long-lived arrays in one storage");
  return -ENOMEM;
}

/* Gives the system as many warm pages as it takes for `size` more bytes to be within the limit. */
static void cool_for(struct heap *heap, uint64_t size) {
  if (shs_heap_lock_allocator(heap) < 0)
    return;
  uint64_t page = shs_os_page_size(), limit = round_up(heap->header->limit, page);
  uint64_t needed = heap->header->totals.taken + round_up(size, page);
  shs_heap_cool_down_to(heap, needed <= limit ? limit - needed : UINT64_MAX);
}

/* Each round tries harder to find memory that nobody needs. Only the last reads every record. */
__attribute__((noinline)) static int take_uncached(struct heap *heap, uint64_t bytes,
                                                   bool *is_zero) {
  enum { SWEEP_IF_DUE, SWEEP, COOL_ENOUGH, EMPTY_CACHES, COOL_ALL, ROUNDS };
  uint64_t size = block_size(bytes);
  int block = take_from_lists(heap, size, false);
  for (int round = 0; block == 0 && round < ROUNDS; round++) {
    if (round == SWEEP_IF_DUE)
      shs_heap_sweep_sometimes(heap);
    else if (round == SWEEP)
      shs_heap_sweep_one(heap);
    else if (round == COOL_ENOUGH)
      cool_for(heap, size);
    else if (round == EMPTY_CACHES)
      shs_heap_empty_caches(heap);
    else
      shs_heap_cool(heap);
    block = take_from_lists(heap, size, round >= EMPTY_CACHES);
    if (block == 0)
      block = take_fresh(heap, bytes, is_zero);
  }
  return block != 0 ? block : refuse(heap, bytes);
}

int shs_heap_new_block(struct heap *heap, uint64_t bytes, uint32_t *hold, bool *is_zero) {
  if (bytes > heap->header->limit)
    return refuse(heap, bytes);
  *is_zero = false;
  uint32_t block = take_ready(heap, block_size(bytes));
  bool is_owned = block == 0;
  if (is_owned) {
    int taken = take_uncached(heap, bytes, is_zero);
    if (taken < 0)
      return taken;
    block = (uint32_t)taken;
    shs_heap_lock_record(heap, block);
  }
  struct record *record = record_at(heap, block);
  SHS_ASSERT(is_owned ? is_owned_as(heap, record, RECORD_OWNED)
                      : state_of(record) == RECORD_CACHED);
  record->bytes = bytes;
  record->flags &= (uint8_t) ~(RECORD_QUEUE | RECORD_OVERHEAD);
  set_state(record, RECORD_LIVE);
  SHS_STEP("heap.block_live");
  if (is_owned)
    count_owned(heap, -1);
  int added = shs_heap_add_hold(heap, record, block);
  if (added < 0) {
    shs_heap_settle(heap, block);
    return added;
  }
  shs_heap_unlock_record(record);
  *hold = (uint32_t)added;
  return (int)block;
}
