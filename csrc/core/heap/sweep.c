/* Sweeping: releasing what dead processes held.
 *
 * Under the seat lock, a sweep finds the taken seats whose liveness locks are free. It finishes
 * their work on records, ends their anchors and drops their holds. Their messages' holds become
 * orphans, which end after the grace period. The seats are freed last, so if the sweeper dies the
 * next one repeats it all. It reads only what those seats lead to, so its cost grows with what they
 * had. */
#include "core/heap/internal.h"
#include "os/probe.h"
#include "os/system.h"

#define SWEEP_INTERVAL (20 * SHS_MILLISECOND)
/* An orphan's time counts in steps of 17 ms, so that 31 bits reach a year ahead. */
#define TICK_BITS 24
#define LONGEST_GRACE ((int64_t)INT32_MAX << (TICK_BITS - 1))

struct lapses {
  int64_t now, next;
};

static void make_orphan(struct heap *heap, uint32_t hold, uint64_t word) {
  int64_t now = shs_os_now(), left_at = heap->header->seats[hold_owner(word)].left_at;
  int64_t grace = shs_grace();
  int64_t lapse = (left_at != 0 ? left_at : now) + (grace < LONGEST_GRACE ? grace : LONGEST_GRACE);
  if (lapse < heap->header->next_lapse)
    heap->header->next_lapse = lapse;
  SHS_STEP("heap.orphan_timed");
  shs_heap_change_message_hold(
      heap, hold, word, hold_word(hold_block(word), HOLD_ORPHAN, 0),
      (uint32_t)(lapse <= now ? now >> TICK_BITS : (lapse >> TICK_BITS) + 1));
}

static void end_message_of_dead(struct heap *heap, uint32_t hold, uint64_t word, void *unused) {
  (void)unused;
  if (hold_kind(word) == HOLD_MESSAGE)
    make_orphan(heap, hold, word);
  else
    shs_heap_remove_message_hold(heap, hold, word);
  shs_heap_settle(heap, hold_block(word));
}

static void end_orphan_if_due(struct heap *heap, uint32_t index, uint64_t word, void *context) {
  struct lapses *lapses = context;
  const struct message_hold *hold = message_hold_at(heap, index);
  uint32_t block = hold_block(word);
  int32_t ticks = (int32_t)(hold->tag - (uint32_t)(lapses->now >> TICK_BITS));
  int64_t lapse = ((lapses->now >> TICK_BITS) + ticks) * (INT64_C(1) << TICK_BITS);
  if (lapse <= lapses->now)
    shs_heap_remove_message_hold(heap, index, word);
  else if (lapse < lapses->next)
    lapses->next = lapse;
  shs_heap_settle(heap, block);
}

static bool sweep_orphans(struct heap *heap) {
  struct lapses lapses = {shs_os_now(), SHS_FOREVER};
  struct hold_search orphans = {HOLD_ORPHAN, 0, NULL, end_orphan_if_due, &lapses};
  if (lapses.now < heap->header->next_lapse)
    return true;
  if (!shs_heap_search_message_holds(heap, &orphans))
    return false;
  heap->header->next_lapse = lapses.next;
  return true;
}

static bool is_owned_by(const struct record *record, const struct seat_set *seats) {
  enum record_state state = state_of(record);
  return (state == RECORD_OWNED || state == RECORD_UNBACKED) && has_seat(seats, owner_of(record));
}

/* Finishes what a dead process was doing to a block. */
static bool sweep_record(struct heap *heap, uint32_t block, const struct seat_set *dead) {
  struct record *record = shs_heap_try_record(heap, block);
  if (record == NULL)
    return false;
  bool is_counted = !(record->flags & RECORD_DOUBTFUL);
  if (is_owned_by(record, dead)) {
    take_ownership(heap, record, state_of(record));
    SHS_STEP("heap.block_inherited");
    shs_heap_unlock_record(record);
    shs_heap_free_owned(heap, block);
  } else {
    shs_heap_settle(heap, block);
  }
  return is_counted;
}

/* Whether a hold that was erased without the lock may have been the last. Any process that takes
 * the lock recounts, but not all settle. The fields are read in the order of a recount's stores. */
static bool may_be_unsettled(const struct record *record) {
  bool is_marked = atomic_load_explicit(&record->owner, memory_order_acquire) & RECORD_MISCOUNTED;
  return is_marked || (__atomic_load_n(&record->flags, __ATOMIC_ACQUIRE) & RECORD_DOUBTFUL) ||
         (__atomic_load_n(&record->holds, __ATOMIC_RELAXED) == 0 &&
          state_of(record) == RECORD_LIVE);
}

/* Every record is read only if one of the dead may have owned or miscounted some. */
static bool sweep_records(struct heap *heap, const struct seat_set *dead) {
  bool is_done = true, reads_all = false;
  for (uint32_t number = 1; number < heap->header->seats_used; number++) {
    if (!has_seat(dead, number))
      continue;
    const struct seat *seat = &heap->header->seats[number];
    reads_all |= seat->owned_count != 0 || seat->has_miscounted;
    if (seat->has_miscounted)
      atomic_fetch_or(&record_at(heap, seat->last_locked)->owner, RECORD_MISCOUNTED);
    if (seat->last_locked != 0)
      is_done &= sweep_record(heap, seat->last_locked, dead);
  }
  for (uint32_t block = 1; reads_all && block < capacity(heap, RECORDS); block++)
    if (is_owned_by(record_at(heap, block), dead) || may_be_unsettled(record_at(heap, block)))
      is_done &= sweep_record(heap, block, dead);
  return is_done;
}

static bool sweep_anchors(struct heap *heap, const struct seat_set *dead) {
  bool is_done = true;
  for (uint32_t slot = 0; slot < heap->header->anchors_used; slot++) {
    uint64_t word = heap->header->anchors[slot].word;
    if (!has_seat(dead, hold_owner(word)))
      continue;
    if (shs_heap_try_record(heap, hold_block(word)) != NULL)
      shs_heap_end_anchor(heap, slot);
    else
      is_done = false;
  }
  return is_done;
}

static bool sweep_messages(struct heap *heap, const struct seat_set *dead) {
  bool is_done = true;
  shs_heap_free_groups_of(heap, dead);
  for (uint32_t number = 1; number < heap->header->seats_used; number++) {
    struct hold_search messages = {HOLD_MESSAGE, number, NULL, end_message_of_dead, NULL};
    if (has_seat(dead, number))
      is_done &= shs_heap_search_message_holds(heap, &messages);
  }
  return is_done;
}

bool shs_heap_take_back(struct heap *heap, const struct seat_set *dead) {
  SHS_ASSERT(heap->has_seat_lock);
  /* Taking the allocator's lock undoes any change that one of them left half made. */
  if (shs_heap_lock_allocator(heap) < 0)
    return false;
  shs_heap_unlock_allocator(heap);
  bool is_done = sweep_records(heap, dead);
  is_done &= sweep_anchors(heap, dead);
  is_done &= shs_heap_drop_holds_of(heap, dead);
  is_done &= sweep_messages(heap, dead);
  return is_done;
}

static void spare_lenders(const struct heap *heap, uint32_t borrower, struct seat_set *dead) {
  const struct seat *seats = heap->header->seats;
  for (uint32_t lender = seats[borrower].lender; has_seat(dead, lender);
       lender = seats[lender].lender)
    remove_seat(dead, lender);
}

static bool find_dead(const struct heap *heap, struct seat_set *dead) {
  const struct seat *seats = heap->header->seats;
  uint32_t used = heap->header->seats_used;
  for (uint32_t number = 1; number < used; number++)
    if (number != heap->seat.number && seats[number].taken &&
        !shs_os_liveness_is_held(&heap->region, number))
      add_seat(dead, number);
  for (uint32_t number = 1; number < used; number++)
    if (seats[number].taken && !has_seat(dead, number))
      spare_lenders(heap, number, dead);
  uint64_t any = 0;
  for (uint32_t i = 0; i <= used / 64 && i < HEAP_SEATS / 64; i++)
    any |= dead->bits[i];
  return any != 0;
}

static void free_seats(struct heap *heap, const struct seat_set *dead) {
  SHS_STEP("heap.dead_swept");
  for (uint32_t number = 1; number < heap->header->seats_used; number++) {
    struct seat *seat = &heap->header->seats[number];
    if (has_seat(dead, number)) {
      seat->last_locked = seat->owned_count = 0;
      seat->has_miscounted = false;
      seat->taken = false;
    }
  }
}

bool shs_heap_sweep_locked(struct heap *heap) {
  SHS_ASSERT(heap->has_seat_lock);
  struct seat_set dead = {{0}};
  bool is_done = true;
  if (find_dead(heap, &dead) && (is_done = shs_heap_take_back(heap, &dead)))
    free_seats(heap, &dead);
  return sweep_orphans(heap) && is_done;
}

/* The process that had the lock may still be stopped, and no sweep should wait for it. */
static void settle_if_unlocked(struct heap *heap, uint32_t block) {
  if (record_at(heap, block)->lock == 0 && shs_heap_try_record(heap, block) != NULL)
    shs_heap_settle(heap, block);
  else
    shs_heap_postpone(heap, block, POSTPONED_SETTLE);
}

/* A forked child inherits this list. It has its own copy of each hold, which it must drop, but the
 * owned blocks are still the parent's. */
static bool do_postponed(struct heap *heap) {
  struct postponed *work = heap->postponed;
  heap->postponed = NULL;
  for (struct postponed *next; work != NULL; work = next) {
    next = work->next;
    if (work->hold >= 0)
      shs_heap_drop_hold(heap, work->block, (uint32_t)work->hold, false);
    else if (work->hold == POSTPONED_SETTLE)
      settle_if_unlocked(heap, work->block);
    else if (work->occupant == heap->seat.occupant)
      shs_heap_free_owned(heap, work->block);
    shs_os_free(work);
  }
  return heap->postponed == NULL;
}

static bool sweep(struct heap *heap, bool waits) {
  bool is_done = shs_heap_check_region(heap) < 0;
  if (!is_done && shs_heap_lock_seats(heap, waits) == 0) {
    is_done = shs_heap_sweep_locked(heap);
    shs_heap_unlock_seats(heap);
  }
  heap->next_sweep = shs_os_now() + SWEEP_INTERVAL;
  return do_postponed(heap) && is_done;
}

bool shs_heap_sweep_one(struct heap *heap) {
  return sweep(heap, true);
}

void shs_heap_sweep_sometimes(struct heap *heap) {
  if (shs_os_now() >= heap->next_sweep)
    sweep(heap, false);
}
