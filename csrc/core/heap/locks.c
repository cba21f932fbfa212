/* Waiting for the heap's locks, and taking over the record locks of dead processes.
 *
 * A record's lock names the process that has it, so a waiter can check whether that process lives
 * and take the lock from a dead one. The record counts its holds. The count rises before a hold is
 * written and falls after one is erased, so a death can only leave it too high. Whoever takes the
 * lock over therefore recounts. */
#include "core/base/error.h"
#include "core/heap/internal.h"
#include "os/probe.h"
#include "os/system.h"

#define SPINS_BEFORE_ASKING 256
#define YIELDS_BEFORE_SLEEPING 16

static _Thread_local int64_t lock_timeout = SHS_FOREVER, gave_up_at;

int64_t shs_heap_set_lock_timeout(int64_t timeout) {
  int64_t old = lock_timeout;
  lock_timeout = timeout;
  return old;
}

int64_t shs_heap_lock_timeout(void) {
  return lock_timeout;
}

/* Just after one wait has timed out, others only try. Otherwise a stopped process would cost a long
 * job the full wait for each of its blocks. */
static int64_t lock_deadline(void) {
  if (lock_timeout == SHS_FOREVER)
    return SHS_FOREVER;
  int64_t now = shs_os_now();
  return now - gave_up_at < lock_timeout ? 0 : now + lock_timeout;
}

int shs_heap_refuse_to_wait(void) {
  return shs_fail(EAGAIN, "another process has one of the heap's locks, and may be stopped");
}

int shs_heap_lock_robust(struct shs_os_robust *lock) {
  int status = shs_os_robust_lock(lock, lock_deadline());
  if (status == -ETIMEDOUT) {
    gave_up_at = shs_os_now();
    return shs_heap_refuse_to_wait();
  }
  return status < 0 ? shs_fail_system(status, "cannot lock the heap") : 0;
}

int shs_heap_lock_seats(struct heap *heap, bool waits) {
  SHS_ASSERT(shs_process_has_lock() && !heap->has_seat_lock && !heap->has_allocator_lock);
  struct shs_os_robust *lock = &heap->header->seat_lock;
  int status = waits ? shs_heap_lock_robust(lock) : shs_os_robust_lock(lock, 0);
  note_lock(&heap->has_seat_lock, status >= 0);
  return status < 0 ? status : 0;
}

void shs_heap_unlock_seats(struct heap *heap) {
  SHS_ASSERT(heap->has_seat_lock);
  note_lock(&heap->has_seat_lock, false);
  shs_os_robust_unlock(&heap->header->seat_lock);
}

bool shs_heap_seat_is_live(const struct heap *heap, uint32_t number) {
  return shs_heap_check_region(heap) < 0 || shs_os_liveness_is_held(&heap->region, number);
}

static bool is_live(const struct heap *heap, uint32_t occupant) {
  uint32_t number = occupant % HEAP_SEATS;
  return heap->header->seats[number].occupant == occupant && shs_heap_seat_is_live(heap, number);
}

static bool wait_for_lock(const struct heap *heap, struct record *record, int64_t deadline) {
  for (uint64_t turn = 0;; turn++) {
    uint32_t holder = atomic_load_explicit(&record->lock, memory_order_relaxed);
    if (holder == 0) {
      if (take_record_lock(heap, record, 0))
        return true;
    } else if (turn < SPINS_BEFORE_ASKING) {
      shs_os_relax();
    } else if (!is_live(heap, holder)) {
      if (take_record_lock(heap, record, holder))
        break;
    } else if (shs_os_now() >= deadline) {
      gave_up_at = shs_os_now();
      return false;
    } else if (turn < SPINS_BEFORE_ASKING + YIELDS_BEFORE_SLEEPING) {
      shs_os_yield();
    } else {
      shs_os_sleep_until(shs_os_now() + 200 * SHS_MICROSECOND);
    }
  }
  SHS_STEP("heap.lock_taken_over");
  record->flags |= RECORD_DOUBTFUL;
  return true;
}

static uint32_t count_holds(const struct heap *heap, uint32_t block) {
  uint32_t count = 0;
  for (uint32_t number = 0; number < capacity(heap, HOLD_PAGES); number++) {
    const struct hold_page *page = page_at(heap, number);
    for (uint32_t place = 0; seat_of(page) != 0 && place < HOLDS_PER_PAGE; place++)
      count += block_at(page, place) == block;
  }
  return count;
}

static uint32_t count_message_holds(const struct heap *heap, uint32_t block) {
  uint32_t count = 0;
  for (uint32_t group = 0; group < group_count(heap); group++) {
    if (group_at(heap, group)->owners == 0)
      continue;
    const struct message_hold *holds = holds_of(heap, group);
    for (uint32_t i = 0; i < MESSAGE_HOLDS_PER_GROUP; i++)
      count += hold_block(word_of(&holds[i])) == block;
  }
  return count;
}

static void recount(struct heap *heap, struct record *record, uint32_t block) {
  if (shs_heap_map_tables(heap) < 0)
    return;
  record->holds = count_holds(heap, block) + count_message_holds(heap, block);
  SHS_STEP("heap.recounted");
  atomic_thread_fence(memory_order_release);
  record->flags &= (uint8_t)~RECORD_DOUBTFUL;
}

void shs_heap_recount(struct heap *heap, struct record *record, uint32_t block) {
  record->flags |= RECORD_DOUBTFUL;
  recount(heap, record, block);
}

/* A miscount may be too low, so until the recount succeeds the count is made too high instead. The
 * mark goes before the recount, which may miss a change that is made meanwhile. */
static void doubt_miscount(struct record *record) {
  if (state_of(record) == RECORD_LIVE) {
    record->flags |= RECORD_DOUBTFUL;
    record->holds = INT32_MAX;
  }
  atomic_fetch_and(&record->owner, (uint16_t)~RECORD_MISCOUNTED);
  SHS_STEP("heap.miscount_noted");
}

struct record *shs_heap_contend_for_record(struct heap *heap, uint32_t block, bool may_give_up) {
  struct record *record = record_at(heap, block);
  if (!wait_for_lock(heap, record, may_give_up ? lock_deadline() : SHS_FOREVER))
    return NULL;
  if (is_miscounted(record))
    doubt_miscount(record);
  if (record->flags & RECORD_DOUBTFUL)
    recount(heap, record, block);
  return record;
}
