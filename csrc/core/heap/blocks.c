/* Getting and freeing blocks. Small ones pass through a cache of this process's, which it fills and
 * empties in batches, so that most need no lock but their own record's. */
#include <inttypes.h>

#include "core/base/error.h"
#include "core/heap/internal.h"
#include "os/memory.h"
#include "os/probe.h"
#include "os/system.h"

#define LARGEST_CACHED (UINT64_C(64) << 10)
#define BYTES_PER_CACHE (UINT64_C(256) << 10)
#define RECENT_HINTS 4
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

/* For a block that this process has in hand. Any process may then take it. */
static void leave_cached(struct heap *heap, uint32_t block) {
  set_state(record_at(heap, block), RECORD_CACHED);
  count_in_hand(heap, -1);
}

static bool own_if_cached(struct heap *heap, uint32_t block) {
  if (state_of(record_at(heap, block)) != RECORD_CACHED)
    return false;
  struct record *record = shs_heap_try_record(heap, block);
  if (record == NULL)
    return false;
  bool is_cached = state_of(record) == RECORD_CACHED && !(record->flags & RECORD_ANCHORED);
  if (is_cached)
    take_in_hand(heap, record, RECORD_OWNED);
  SHS_STEP("heap.cached_block_owned");
  shs_heap_unlock_record(record);
  return is_cached;
}

/* Returns with the allocator unlocked. Others may take it between steps. */
static void cool_down_to(struct heap *heap, uint64_t warm_bytes) {
  bool goes_on;
  do {
    goes_on = heap->header->totals.warm > warm_bytes && shs_heap_cool_large(heap);
    shs_heap_unlock_allocator(heap);
  } while (goes_on && shs_heap_lock_allocator(heap) == 0);
}

static void put_back_all(struct heap *heap, const uint32_t *blocks, uint32_t count) {
  if (count == 0)
    return;
  if (shs_heap_lock_allocator(heap) < 0) {
    /* They wait there for a process that can reach the lists. */
    for (uint32_t i = 0; i < count; i++)
      leave_cached(heap, blocks[i]);
    return;
  }
  for (uint32_t i = 0; i < count; i++)
    shs_heap_put_back(heap, blocks[i]);
  cool_down_to(heap, heap->header->warm_limit);
}

/* Frees the older half of a cache. */
__attribute__((noinline)) static void flush_cache(struct heap *heap, struct block_cache *cache) {
  uint32_t owned[CACHE_DEPTH], count = 0, half = cache->count / 2;
  for (uint32_t i = 0; i < half; i++)
    if (own_if_cached(heap, cache->blocks[i]))
      owned[count++] = cache->blocks[i];
  cache->count -= half;
  memmove(cache->blocks, cache->blocks + half, cache->count * sizeof *cache->blocks);
  put_back_all(heap, owned, count);
}

void shs_heap_free_if_cached(struct heap *heap, uint32_t block) {
  if (own_if_cached(heap, block))
    put_back_all(heap, &block, 1);
}

void shs_heap_empty_caches(struct heap *heap) {
  for (uint32_t block = 1; block < capacity(heap, RECORDS); block++)
    shs_heap_free_if_cached(heap, block);
  memset(heap->caches, 0, sizeof heap->caches);
}

void shs_heap_cool(struct heap *heap) {
  if (shs_heap_lock_allocator(heap) < 0)
    return;
  shs_heap_cool_small(heap);
  cool_down_to(heap, 0);
}

static bool is_unheld(const struct record *record) {
  return record->holds == 0 && record->increfs == 0 && !(record->flags & RECORD_PINNED) &&
         state_of(record) == RECORD_LIVE;
}

static void end_generation(struct record *record) {
  uint64_t generation = atomic_load_explicit(&record->generation, memory_order_relaxed);
  atomic_store_explicit(&record->generation, generation + 1, memory_order_relaxed);
  SHS_STEP("heap.generation_ended");
}

/* The blocks that a freed queue's messages held may be queues too. So those that this frees join
 * the list at `freed`, linked through their extents, and the stack stays flat. */
static void drop_message(struct heap *heap, struct record *record, uint32_t hold, void *freed) {
  uint32_t block = hold_block(message_hold_at(heap, hold)->word);
  shs_heap_remove_message_hold(heap, record, hold);
  if (is_unheld(record)) {
    end_generation(record);
    take_in_hand(heap, record, RECORD_OWNED);
    record->extent.next = *(uint32_t *)freed;
    *(uint32_t *)freed = block;
  }
  shs_heap_unlock_record(record);
}

/* False if it could not be done now. An owned block can lose a flag, but gains none. */
static bool free_one(struct heap *heap, uint32_t block, uint32_t *freed) {
  struct record *record = record_at(heap, block);
  struct hold_search messages = {HOLD_QUEUED, block, NULL, drop_message, freed};
  if ((record->flags & RECORD_QUEUE) && !shs_heap_search_message_holds(heap, &messages))
    return false;
  if (record->flags & RECORD_ANCHORED) {
    if (shs_heap_try_record(heap, block) == NULL)
      return false;
    bool is_anchored = record->flags & RECORD_ANCHORED;
    if (is_anchored)
      leave_cached(heap, block);
    shs_heap_unlock_record(record);
    if (is_anchored)
      return true;
  }
  if (shs_heap_lock_allocator(heap) < 0)
    return false;
  shs_heap_put_back(heap, block);
  cool_down_to(heap, heap->header->warm_limit);
  return true;
}

/* If this fails, the pages stay with this process until its seat is swept. */
static void give_up_pages(struct heap *heap, uint32_t block) {
  if (shs_heap_lock_allocator(heap) < 0)
    return;
  shs_heap_punch_and_put_back(heap, block);
  shs_heap_unlock_allocator(heap);
}

void shs_heap_free_owned(struct heap *heap, uint32_t block) {
  if (state_of(record_at(heap, block)) == RECORD_UNBACKED) {
    give_up_pages(heap, block);
    return;
  }
  for (uint32_t freed = 0; block != 0;) {
    if (!free_one(heap, block, &freed))
      shs_heap_postpone(heap, block, -1);
    block = freed;
    freed = block != 0 ? record_at(heap, block)->extent.next : 0;
  }
}

/* A block that its maker keeps taking back is listed once, so that the cache does not fill. */
static void list_cached(struct heap *heap, uint32_t block, uint64_t size) {
  struct block_cache *cache = &heap->caches[shs_heap_bin(size)];
  for (uint32_t i = cache->count; i > 0 && i + RECENT_HINTS > cache->count; i--)
    if (cache->blocks[i - 1] == block)
      return;
  cache->blocks[cache->count++] = block;
  if (cache->count == CACHE_DEPTH || (cache->count + 1) * size > BYTES_PER_CACHE)
    flush_cache(heap, cache);
}

void shs_heap_settle(struct heap *heap, uint32_t block) {
  struct record *record = record_at(heap, block);
  if (!is_unheld(record)) {
    shs_heap_unlock_record(record);
    return;
  }
  end_generation(record);
  uint64_t size = record->extent.size;
  if (size > LARGEST_CACHED || (record->flags & RECORD_QUEUE)) {
    take_in_hand(heap, record, RECORD_OWNED);
    shs_heap_unlock_record(record);
    SHS_STEP("heap.freed_block_owned");
    shs_heap_free_owned(heap, block);
    return;
  }
  set_state(record, RECORD_CACHED);
  shs_heap_unlock_record(record);
  list_cached(heap, block, size);
}

void shs_heap_settle_own(struct heap *heap, uint32_t block) {
  const struct record *record = record_at(heap, block);
  struct sent_blocks *sent = &heap->sent;
  if (record->holds > 0 && record->extent.size <= LARGEST_CACHED) {
    sent->first += sent->end - sent->first == SENT_BLOCKS;
    sent->ring[sent->end++ % SENT_BLOCKS] = (struct sent_block){
        block, (uint32_t)atomic_load_explicit(&record->generation, memory_order_relaxed)};
  }
  shs_heap_settle(heap, block);
}

/* A cached block of that size with its record locked, or 0. */
static uint32_t take_cached(struct heap *heap, uint64_t size) {
  struct block_cache *cache = &heap->caches[shs_heap_bin(size)];
  while (cache->count > 0) {
    uint32_t block = cache->blocks[--cache->count];
    struct record *record = shs_heap_lock_record(heap, block);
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
    struct record *record = shs_heap_lock_record(heap, oldest.block);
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
      list_cached(heap, oldest.block, its_size);
  }
  return 0;
}

/* A large block that was made from fresh pages is rounded up to them. */
static uint32_t take_ready(struct heap *heap, uint64_t size) {
  bool is_small = size <= LARGEST_CACHED;
  uint32_t block = 0;
  if (atomic_load_explicit(&heap->header->anchors_used, memory_order_relaxed) != 0)
    block =
        shs_heap_take_anchored(heap, size, is_small ? size : round_up(size, shs_os_page_size()));
  if (block == 0 && is_small)
    block = take_cached(heap, size);
  return block == 0 && is_small ? take_returned(heap, size) : block;
}

/* Batches start empty and double, so that a process which needs one block takes one. */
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

/* Needs the allocator's lock. */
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

/* Reserving takes long, so the process's other threads go on meanwhile. */
static int reserve(struct heap *heap, uint32_t block, uint64_t bytes) {
  int fd = shs_heap_file(heap);
  if (fd < 0)
    return fd;
  const struct extent *extent = &record_at(heap, block)->extent;
  uint64_t offset = extent->offset, size = extent->size;
  shs_process_unlock();
  int status = shs_os_reserve(fd, offset, size);
  shs_process_lock();
  return status < 0
             ? shs_fail_system(status, "out of memory: cannot allocate %" PRIu64 " bytes", bytes)
             : 0;
}

/* Puts new pages on the lists, for this block and those that follow. It takes its own before any
 * cooling, which could choose those very pages each time. */
static int take_from_pages(struct heap *heap, uint32_t pages, uint64_t size) {
  int block = shs_heap_lock_allocator(heap);
  if (block < 0) {
    leave_cached(heap, pages);
    return block;
  }
  shs_heap_put_back(heap, pages);
  block = take_with_spares(heap, size, false);
  cool_down_to(heap, heap->header->warm_limit);
  return block;
}

/* Gives 0 at the limit. */
static int take_fresh(struct heap *heap, uint64_t bytes, bool *is_zero) {
  uint64_t size = block_size(bytes);
  int taken = take_pages(heap, size);
  if (taken <= 0)
    return taken;
  uint32_t pages = (uint32_t)taken;
  int status = reserve(heap, pages, bytes);
  SHS_STEP("heap.pages_reserved");
  if (status < 0) {
    give_up_pages(heap, pages);
    return status;
  }
  set_state(record_at(heap, pages), RECORD_OWNED);
  *is_zero = size >= SMALLEST_GROWTH;
  return *is_zero ? taken : take_from_pages(heap, pages, size);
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
  cool_down_to(heap, needed <= limit ? limit - needed : UINT64_MAX);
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
  bool is_in_hand = block == 0;
  if (is_in_hand) {
    int taken = take_uncached(heap, bytes, is_zero);
    if (taken < 0)
      return taken;
    block = (uint32_t)taken;
    shs_heap_lock_record(heap, block);
  }
  struct record *record = record_at(heap, block);
  record->bytes = bytes;
  record->flags &= (uint8_t) ~(RECORD_QUEUE | RECORD_OVERHEAD);
  set_state(record, RECORD_LIVE);
  SHS_STEP("heap.block_live");
  if (is_in_hand)
    count_in_hand(heap, -1);
  int added = shs_heap_add_hold(heap, record, block);
  if (added < 0) {
    shs_heap_settle(heap, block);
    return added;
  }
  shs_heap_unlock_record(record);
  *hold = (uint32_t)added;
  return (int)block;
}
