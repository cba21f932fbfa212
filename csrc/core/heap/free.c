/* Freeing blocks. Small ones go to a cache of this process's, which it empties in batches, so that
 * most need no lock but their own record's. */
#include "core/heap/internal.h"
#include "os/probe.h"
#include "os/system.h"

#define RECENT_HINTS 4

/* If this allocation fails, the work waits until this process's seat is swept. */
void shs_heap_postpone(struct heap *heap, uint32_t block, int32_t hold) {
  struct postponed *work = shs_os_alloc(sizeof *work);
  if (work == NULL)
    return;
  *work = (struct postponed){heap->postponed, block, heap->seat.occupant, hold};
  heap->postponed = work;
}

static bool own_if_cached(struct heap *heap, uint32_t block) {
  if (state_of(record_at(heap, block)) != RECORD_CACHED)
    return false;
  struct record *record = shs_heap_try_record(heap, block);
  if (record == NULL)
    return false;
  bool is_cached = state_of(record) == RECORD_CACHED && !(record->flags & RECORD_ANCHORED);
  if (is_cached)
    take_ownership(heap, record, RECORD_OWNED);
  SHS_STEP("heap.cached_block_owned");
  shs_heap_unlock_record(record);
  return is_cached;
}

void shs_heap_cool_down_to(struct heap *heap, uint64_t warm_bytes) {
  SHS_ASSERT(heap->has_allocator_lock);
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
    /* Without the lock they cannot join the lists. They stay cached, where any process can take or
     * free them. */
    for (uint32_t i = 0; i < count; i++)
      leave_cached(heap, blocks[i]);
    return;
  }
  for (uint32_t i = 0; i < count; i++)
    shs_heap_put_back(heap, blocks[i]);
  shs_heap_cool_down_to(heap, heap->header->warm_limit);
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
  shs_heap_cool_down_to(heap, 0);
}

static bool is_unheld(const struct record *record) {
  return record->holds == 0 && record->increfs == 0 && !(record->flags & RECORD_PERMANENT) &&
         state_of(record) == RECORD_LIVE;
}

static void end_generation(struct record *record) {
  uint64_t generation = atomic_load_explicit(&record->generation, memory_order_relaxed);
  atomic_store_explicit(&record->generation, generation + 1, memory_order_relaxed);
  SHS_STEP("heap.generation_ended");
}

/* Drops one hold of a freed queue's message. A block that this frees may be a queue too, so instead
 * of recursing it joins the list at `freed`, which is linked through the extents. */
static void drop_message(struct heap *heap, uint32_t hold, uint64_t word, void *freed) {
  uint32_t block = hold_block(word);
  struct record *record = record_at(heap, block);
  shs_heap_remove_message_hold(heap, hold, word);
  if (is_unheld(record)) {
    end_generation(record);
    take_ownership(heap, record, RECORD_OWNED);
    record->extent.next = *(uint32_t *)freed;
    *(uint32_t *)freed = block;
  }
  shs_heap_unlock_record(record);
}

/* False if it could not be done now. An owned block can lose a flag but never gains one, so only a
 * flag that is set needs checking again under the lock. */
static bool free_one(struct heap *heap, uint32_t block, uint32_t *freed) {
  SHS_ASSERT(is_owned_as(heap, record_at(heap, block), RECORD_OWNED));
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
  shs_heap_cool_down_to(heap, heap->header->warm_limit);
  return true;
}

void shs_heap_give_up_pages(struct heap *heap, uint32_t block) {
  if (shs_heap_lock_allocator(heap) < 0)
    return;
  shs_heap_punch_and_put_back(heap, block);
  shs_heap_unlock_allocator(heap);
}

void shs_heap_free_owned(struct heap *heap, uint32_t block) {
  if (state_of(record_at(heap, block)) == RECORD_UNBACKED) {
    shs_heap_give_up_pages(heap, block);
    return;
  }
  for (uint32_t freed = 0; block != 0;) {
    if (!free_one(heap, block, &freed))
      shs_heap_postpone(heap, block, POSTPONED_FREE);
    block = freed;
    freed = block != 0 ? record_at(heap, block)->extent.next : 0;
  }
}

/* A block that is freed and reused again and again would fill the cache with copies of its number,
 * so recent entries are checked first. */
void shs_heap_list_cached(struct heap *heap, uint32_t block, uint64_t size) {
  struct block_cache *cache = &heap->caches[shs_heap_bin(size)];
  for (uint32_t i = cache->count; i > 0 && i + RECENT_HINTS > cache->count; i--)
    if (cache->blocks[i - 1] == block)
      return;
  cache->blocks[cache->count++] = block;
  if (cache->count == CACHE_DEPTH || (cache->count + 1) * size > BYTES_PER_CACHE)
    flush_cache(heap, cache);
}

void shs_heap_settle(struct heap *heap, uint32_t block) {
  SHS_ASSERT(has_record_lock(heap, record_at(heap, block)));
  struct record *record = record_at(heap, block);
  if (!is_unheld(record)) {
    shs_heap_unlock_record(record);
    return;
  }
  end_generation(record);
  uint64_t size = record->extent.size;
  if (size > LARGEST_CACHED || (record->flags & RECORD_QUEUE)) {
    take_ownership(heap, record, RECORD_OWNED);
    shs_heap_unlock_record(record);
    SHS_STEP("heap.freed_block_owned");
    shs_heap_free_owned(heap, block);
    return;
  }
  set_state(record, RECORD_CACHED);
  shs_heap_unlock_record(record);
  shs_heap_list_cached(heap, block, size);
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
