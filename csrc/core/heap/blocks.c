/* Getting and freeing blocks. Small ones pass through a cache of this process's, which it fills and
 * empties in batches, so that most need no lock but their own record's. */
#include <inttypes.h>

#include "core/error.h"
#include "core/heap/internal.h"
#include "os/memory.h"
#include "os/probe.h"
#include "os/system.h"

#define LARGEST_CACHED (UINT64_C(64) << 10)
#define BYTES_PER_CACHE (UINT64_C(256) << 10)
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

static void make_owned(const struct heap *heap, struct record *record) {
  atomic_store_explicit(&record->owner, (uint16_t)heap->seat.number, memory_order_relaxed);
  set_state(record, RECORD_OWNED);
}

static bool own_if_cached(struct heap *heap, uint32_t block) {
  struct record *record = shs_heap_lock_record(heap, block);
  bool is_cached = state_of(record) == RECORD_CACHED && !(record->flags & RECORD_ANCHORED);
  if (is_cached)
    make_owned(heap, record);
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
  if (shs_heap_lock_allocator(heap) < 0) {
    /* They wait there for a process that can reach the lists. */
    for (uint32_t i = 0; i < count; i++)
      set_state(record_at(heap, blocks[i]), RECORD_CACHED);
    return;
  }
  for (uint32_t i = 0; i < count; i++)
    shs_heap_put_back(heap, blocks[i]);
  cool_down_to(heap, heap->header->warm_limit);
}

/* Frees the older half of a cache. */
static void flush_cache(struct heap *heap, struct block_cache *cache) {
  uint32_t owned[CACHE_DEPTH], count = 0, half = cache->count / 2;
  for (uint32_t i = 0; i < half; i++)
    if (own_if_cached(heap, cache->blocks[i]))
      owned[count++] = cache->blocks[i];
  cache->count -= half;
  memmove(cache->blocks, cache->blocks + half, cache->count * sizeof *cache->blocks);
  put_back_all(heap, owned, count);
}

void shs_heap_free_if_cached(struct heap *heap, uint32_t block) {
  if (state_of(record_at(heap, block)) == RECORD_CACHED && own_if_cached(heap, block))
    put_back_all(heap, &block, 1);
}

void shs_heap_empty_caches(struct heap *heap) {
  for (uint32_t block = 1; block < heap->records.capacity; block++)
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

/* Drops the holds of a freed queue's messages. The blocks that this frees may be queues too, so
 * they join the list at `*freed`, linked through their extents, and the stack stays flat. */
static void drop_messages(struct heap *heap, uint32_t queue, uint32_t *freed) {
  for (uint32_t i = 1; i < heap->holds.capacity; i++) {
    uint64_t word = atomic_load_explicit(&hold_at(heap, i)->word, memory_order_relaxed);
    if (hold_kind(word) != HOLD_QUEUED || hold_owner(word) != queue)
      continue;
    struct record *record = shs_heap_lock_hold(heap, i, word);
    if (record == NULL)
      continue;
    shs_heap_remove_hold(heap, record, i);
    if (is_unheld(record)) {
      end_generation(record);
      make_owned(heap, record);
      record->extent.next = *freed;
      *freed = hold_block(word);
    }
    shs_heap_unlock_record(record);
  }
}

static bool cache_if_anchored(struct heap *heap, uint32_t block) {
  struct record *record = shs_heap_lock_record(heap, block);
  bool is_anchored = record->flags & RECORD_ANCHORED;
  if (is_anchored)
    set_state(record, RECORD_CACHED);
  shs_heap_unlock_record(record);
  return is_anchored;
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
    struct record *record = shs_heap_lock_record(heap, block);
    bool is_queue = record->flags & RECORD_QUEUE, was_anchored = record->flags & RECORD_ANCHORED;
    shs_heap_unlock_record(record);
    /* Without all the holds in view, a queue stays owned until this process's seat is swept. */
    if (!is_queue || shs_heap_map_tables(heap) == 0) {
      if (is_queue)
        drop_messages(heap, block, &freed);
      if (!was_anchored || !cache_if_anchored(heap, block))
        put_back_all(heap, &block, 1);
    }
    block = freed;
    freed = block != 0 ? record_at(heap, block)->extent.next : 0;
  }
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
    make_owned(heap, record);
    shs_heap_unlock_record(record);
    SHS_STEP("heap.freed_block_owned");
    shs_heap_free_owned(heap, block);
    return;
  }
  set_state(record, RECORD_CACHED);
  shs_heap_unlock_record(record);
  struct block_cache *cache = &heap->caches[shs_heap_bin(size)];
  cache->blocks[cache->count++] = block;
  if (cache->count >= cache_depth(size))
    flush_cache(heap, cache);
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

/* A large block that was made from fresh pages is rounded up to them. */
static uint32_t take_ready(struct heap *heap, uint64_t size) {
  bool is_small = size <= LARGEST_CACHED;
  uint32_t block = 0;
  if (atomic_load_explicit(&heap->header->anchors_used, memory_order_relaxed) != 0)
    block =
        shs_heap_take_anchored(heap, size, is_small ? size : round_up(size, shs_os_page_size()));
  return block == 0 && is_small ? take_cached(heap, size) : block;
}

/* Batches start empty and double, so that a process which needs one block takes one. */
static void fill_cache(struct heap *heap, uint64_t size) {
  struct block_cache *cache = &heap->caches[shs_heap_bin(size)];
  while (cache->count < cache->batch) {
    int block = shs_heap_take_warm(heap, size);
    if (block <= 0)
      break;
    set_state(record_at(heap, (uint32_t)block), RECORD_CACHED);
    cache->blocks[cache->count++] = (uint32_t)block;
  }
  if (cache->batch * 2 + 1 <= cache_depth(size) / 2)
    cache->batch = cache->batch * 2 + 1;
}

/* Needs the allocator's lock. */
static int take_with_spares(struct heap *heap, uint64_t size) {
  int block = shs_heap_take_warm(heap, size);
  if (block > 0 && size <= LARGEST_CACHED)
    fill_cache(heap, size);
  return block;
}

static int take_from_lists(struct heap *heap, uint64_t size) {
  int block = shs_heap_lock_allocator(heap);
  if (block < 0)
    return block;
  block = take_with_spares(heap, size);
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
    set_state(record_at(heap, pages), RECORD_CACHED);
    return block;
  }
  shs_heap_put_back(heap, pages);
  block = take_with_spares(heap, size);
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

static int refuse(const struct heap *heap, uint64_t bytes) {
  return shs_fail(ENOMEM,
                  "out of memory: cannot allocate %" PRIu64 " bytes in a heap that uses %" PRIu64
                  " of its limit of %" PRIu64 " (SHSTORE_HEAP_LIMIT)",
                  bytes, heap->header->totals.taken, heap->header->limit);
}

/* Each round tries harder to find memory that nobody needs. */
static int take_uncached(struct heap *heap, uint64_t bytes, bool *is_zero) {
  uint64_t size = block_size(bytes);
  int block = take_from_lists(heap, size);
  for (int round = 0; block == 0 && round < 3; round++) {
    if (round == 0) {
      shs_heap_sweep_sometimes(heap);
    } else if (round == 1) {
      shs_heap_sweep_one(heap);
      shs_heap_empty_caches(heap);
    } else {
      shs_heap_cool(heap);
    }
    block = take_from_lists(heap, size);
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
  if (block == 0) {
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
  int added = shs_heap_add_hold(heap, record, hold_word(block, HOLD_PROCESS, heap->seat.number), 0);
  shs_heap_settle(heap, block);
  *hold = (uint32_t)added;
  return added < 0 ? added : (int)block;
}
