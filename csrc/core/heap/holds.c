/* Record locks, and the holds that they guard.
 *
 * A record counts its holds. The count rises before a hold is written and falls after one is
 * erased, so a death can only leave it too high. Whoever takes over the dead one's
 * lock recounts. */
#include "core/heap/internal.h"
#include "os/beacon.h"
#include "os/probe.h"
#include "os/system.h"

#define SPINS_BEFORE_ASKING 256
#define YIELDS_BEFORE_SLEEPING 16
/* The table doubles once searches have met this many used entries for each free one, for long. */
#define MISSES_PER_FIND 3

static bool is_live(const struct heap *heap, uint32_t ticket) {
  uint32_t number = ticket % HEAP_SEATS;
  int fd = shs_heap_file(heap);
  return heap->header->seats[number].ticket == ticket &&
         (fd < 0 || shs_os_beacon_is_lit(fd, number));
}

static bool take_lock(const struct heap *heap, struct record *record, uint32_t expected) {
  return atomic_compare_exchange_strong_explicit(&record->lock, &expected, heap->seat.ticket,
                                                 memory_order_acquire, memory_order_relaxed);
}

static void wait_for_lock(const struct heap *heap, struct record *record) {
  for (uint64_t turn = 0;; turn++) {
    uint32_t holder = atomic_load_explicit(&record->lock, memory_order_relaxed);
    if (holder == 0) {
      if (take_lock(heap, record, 0))
        return;
    } else if (turn < SPINS_BEFORE_ASKING) {
      shs_os_relax();
    } else if (!is_live(heap, holder)) {
      if (take_lock(heap, record, holder))
        break;
    } else if (turn < SPINS_BEFORE_ASKING + YIELDS_BEFORE_SLEEPING) {
      shs_os_yield();
    } else {
      shs_os_sleep_until(shs_os_now() + 200 * SHS_MICROSECOND);
    }
  }
  SHS_STEP("heap.lock_taken_over");
  record->flags |= RECORD_DOUBTFUL;
}

static void recount(struct heap *heap, struct record *record, uint32_t block) {
  if (shs_heap_map_tables(heap) < 0)
    return;
  uint32_t holds = 0;
  for (uint32_t i = 1; i < heap->holds.capacity; i++)
    holds +=
        hold_block(atomic_load_explicit(&hold_at(heap, i)->word, memory_order_relaxed)) == block;
  record->holds = holds;
  SHS_STEP("heap.recounted");
  record->flags &= (uint8_t)~RECORD_DOUBTFUL;
}

struct record *shs_heap_lock_record(struct heap *heap, uint32_t block) {
  struct record *record = record_at(heap, block);
  if (!take_lock(heap, record, 0))
    wait_for_lock(heap, record);
  if (record->flags & RECORD_DOUBTFUL)
    recount(heap, record, block);
  return record;
}

static bool claim(const struct heap *heap, uint32_t index, uint64_t word) {
  struct hold *hold = hold_at(heap, index);
  uint64_t unused = 0;
  return index != 0 && atomic_load_explicit(&hold->word, memory_order_relaxed) == 0 &&
         atomic_compare_exchange_strong_explicit(&hold->word, &unused, word, memory_order_acquire,
                                                 memory_order_relaxed);
}

/* Doubles the table, unless another process just did, and searches on in the new half. */
static int grow(struct heap *heap) {
  uint32_t capacity = heap->holds.capacity;
  heap->hold_misses = 0;
  int status = shs_heap_lock_allocator(heap);
  if (status < 0)
    return status;
  if (heap->holds.capacity == capacity)
    status = shs_heap_grow_holds(heap);
  shs_heap_unlock_allocator(heap);
  heap->hold_cursor = capacity;
  return status;
}

static int claim_any(struct heap *heap, uint64_t word) {
  while (heap->recent_count > 0) {
    uint32_t index = heap->recent_holds[--heap->recent_count];
    if (claim(heap, index, word))
      return (int)index;
  }
  for (;;) {
    uint32_t index = heap->hold_cursor++ & (heap->holds.capacity - 1);
    if (claim(heap, index, word)) {
      heap->hold_misses -=
          heap->hold_misses < MISSES_PER_FIND ? heap->hold_misses : MISSES_PER_FIND;
      return (int)index;
    }
    int status = ++heap->hold_misses > heap->holds.capacity ? grow(heap) : 0;
    if (status < 0)
      return status;
  }
}

int shs_heap_add_hold(struct heap *heap, struct record *record, uint64_t word, uint32_t tag) {
  record->holds++;
  SHS_STEP("heap.hold_counted");
  /* A draft first: recovery must not see the real kind beside the last user's nonce or tag. */
  int index = claim_any(heap, hold_word(hold_block(word), HOLD_DRAFT, heap->seat.number));
  if (index < 0) {
    record->holds--;
    return index;
  }
  struct hold *hold = hold_at(heap, (uint32_t)index);
  hold->nonce++;
  atomic_store_explicit(&hold->tag, tag, memory_order_relaxed);
  SHS_STEP("heap.hold_claimed");
  atomic_store_explicit(&hold->word, word, memory_order_release);
  return index;
}

void shs_heap_remove_hold(struct heap *heap, struct record *record, uint32_t hold) {
  atomic_store_explicit(&hold_at(heap, hold)->word, 0, memory_order_release);
  SHS_STEP("heap.hold_erased");
  record->holds--;
  if (heap->recent_count < RECENT_HOLDS)
    heap->recent_holds[heap->recent_count++] = hold;
}

struct record *shs_heap_lock_hold(struct heap *heap, uint32_t hold, uint64_t word) {
  if (hold_block(word) >= heap->records.capacity && shs_heap_map_tables(heap) < 0)
    return NULL;
  struct record *record = shs_heap_lock_record(heap, hold_block(word));
  if (atomic_load_explicit(&hold_at(heap, hold)->word, memory_order_relaxed) == word)
    return record;
  shs_heap_unlock_record(record);
  return NULL;
}
