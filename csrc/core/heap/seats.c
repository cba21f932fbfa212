/* Who is attached to a heap, and taking back what the dead held.
 *
 * A process never frees its own seat: it only lets the beacon go out. So a taken seat with no
 * beacon stays so until a sweep, and every way of leaving is the same as being killed. */
#include "core/error.h"
#include "core/heap/internal.h"
#include "os/beacon.h"
#include "os/memory.h"
#include "os/probe.h"
#include "os/system.h"

#define SWEEP_INTERVAL (20 * SHS_MILLISECOND)
/* An orphan's time counts in steps of 17 ms, so that 31 bits reach a year ahead. */
#define TICK_BITS 24
#define LONGEST_GRACE ((int64_t)INT32_MAX << (TICK_BITS - 1))

struct seat_set {
  uint64_t bits[HEAP_SEATS / 64];
};

static void add_seat(struct seat_set *set, uint32_t number) {
  set->bits[number / 64] |= UINT64_C(1) << (number % 64);
}

static bool has_seat(const struct seat_set *set, uint32_t number) {
  return (set->bits[number / 64] >> (number % 64)) & 1;
}

static int64_t lapse_of(const struct hold *hold, int64_t now) {
  int32_t ticks = (int32_t)(hold->tag - (uint32_t)(now >> TICK_BITS));
  return ((now >> TICK_BITS) + ticks) * (INT64_C(1) << TICK_BITS);
}

static void make_orphan(struct heap *heap, struct hold *hold, int64_t now) {
  uint64_t word = hold->word;
  int64_t left_at = heap->header->seats[hold_owner(word)].left_at, grace = shs_grace();
  int64_t lapse = (left_at != 0 ? left_at : now) + (grace < LONGEST_GRACE ? grace : LONGEST_GRACE);
  if (lapse < heap->header->next_lapse)
    heap->header->next_lapse = lapse;
  hold->tag = (uint32_t)(lapse <= now ? now >> TICK_BITS : (lapse >> TICK_BITS) + 1);
  SHS_STEP("heap.orphan_timed");
  hold->word = hold_word(hold_block(word), HOLD_ORPHAN, 0);
}

/* The earliest lapse among the orphans that are left. */
static int64_t sweep_holds(struct heap *heap, const struct seat_set *dead, int64_t now) {
  int64_t next_lapse = SHS_FOREVER;
  for (uint32_t i = 1; i < heap->holds.capacity; i++) {
    struct hold *hold = hold_at(heap, i);
    uint64_t word = atomic_load_explicit(&hold->word, memory_order_acquire);
    enum hold_kind kind = hold_kind(word);
    if (word == 0 || kind == HOLD_QUEUED ||
        (kind != HOLD_ORPHAN && !has_seat(dead, hold_owner(word))))
      continue;
    struct record *record = shs_heap_lock_hold(heap, i, word);
    if (record == NULL)
      continue;
    if (kind == HOLD_MESSAGE)
      make_orphan(heap, hold, now);
    int64_t lapse = kind == HOLD_MESSAGE || kind == HOLD_ORPHAN ? lapse_of(hold, now) : now;
    if (lapse <= now)
      shs_heap_remove_hold(heap, record, i);
    else if (lapse < next_lapse)
      next_lapse = lapse;
    shs_heap_settle(heap, hold_block(word));
  }
  return next_lapse;
}

static bool is_in_hand(enum record_state state) {
  return state == RECORD_OWNED || state == RECORD_UNBACKED;
}

/* Finishes what the dead were doing to blocks. Reading a record without its lock is only a filter:
 * a live block that it passes has a hold, or a locker who will settle it. */
static void sweep_records(struct heap *heap, const struct seat_set *dead) {
  for (uint32_t block = 1; block < heap->records.capacity; block++) {
    struct record *record = record_at(heap, block);
    enum record_state state = state_of(record);
    if (record->lock == 0 && !is_in_hand(state) && (state != RECORD_LIVE || record->holds > 0) &&
        !(record->flags & RECORD_DOUBTFUL))
      continue;
    shs_heap_lock_record(heap, block);
    if (is_in_hand(state_of(record)) && has_seat(dead, record->owner)) {
      record->owner = (uint16_t)heap->seat.number;
      SHS_STEP("heap.block_inherited");
      shs_heap_unlock_record(record);
      shs_heap_free_owned(heap, block);
    } else {
      shs_heap_settle(heap, block);
    }
  }
}

/* Needs the seat lock. False if some of the work may be left. */
static bool take_back(struct heap *heap, const struct seat_set *dead) {
  /* Taking the allocator's lock undoes any change that one of them left half made. */
  if (shs_heap_lock_allocator(heap) < 0)
    return false;
  shs_heap_unlock_allocator(heap);
  for (uint32_t slot = 0; slot < heap->header->anchors_used; slot++)
    if (has_seat(dead, hold_owner(heap->header->anchors[slot].word)))
      shs_heap_end_anchor(heap, slot);
  sweep_records(heap, dead);
  int64_t next_lapse = sweep_holds(heap, dead, shs_os_now());
  heap->header->next_lapse = next_lapse;
  return true;
}

static bool find_dead(const struct heap *heap, int fd, struct seat_set *dead) {
  bool any = false;
  for (uint32_t number = 1; number < heap->header->seats_used; number++) {
    if (number != heap->seat.number && heap->header->seats[number].taken &&
        !shs_os_beacon_is_lit(fd, number)) {
      add_seat(dead, number);
      any = true;
    }
  }
  return any;
}

static void sweep_locked(struct heap *heap, int fd) {
  struct seat_set dead = {{0}};
  if (!find_dead(heap, fd, &dead) && shs_os_now() < heap->header->next_lapse)
    return;
  if (!take_back(heap, &dead))
    return;
  SHS_STEP("heap.dead_swept");
  for (uint32_t number = 1; number < heap->header->seats_used; number++)
    if (has_seat(&dead, number))
      heap->header->seats[number].taken = false;
}

static void sweep(struct heap *heap, int64_t deadline) {
  int fd = shs_heap_file(heap);
  if (fd >= 0 && shs_os_robust_lock(&heap->header->seat_lock, deadline) >= 0) {
    sweep_locked(heap, fd);
    shs_os_robust_unlock(&heap->header->seat_lock);
  }
  heap->next_sweep = shs_os_now() + SWEEP_INTERVAL;
}

void shs_heap_sweep_one(struct heap *heap) {
  sweep(heap, SHS_FOREVER);
}

void shs_heap_sweep_sometimes(struct heap *heap) {
  if (shs_os_now() >= heap->next_sweep)
    sweep(heap, 0);
}

static int occupy(struct heap *heap, int fd, uint32_t number, struct claimed_seat *claimed) {
  int beacon_fd = shs_os_beacon_light(fd, number);
  if (beacon_fd < 0)
    return beacon_fd;
  struct seat *seat = &heap->header->seats[number];
  seat->ticket = (seat->ticket / HEAP_SEATS + 1) * HEAP_SEATS + number;
  if (number >= heap->header->seats_used)
    heap->header->seats_used = number + 1;
  SHS_STEP("heap.seat_lit");
  seat->left_at = 0;
  seat->taken = true;
  *claimed = (struct claimed_seat){number, seat->ticket, beacon_fd, NULL};
  return 0;
}

static int occupy_free_seat(struct heap *heap, int fd, struct claimed_seat *claimed) {
  int status = -EAGAIN;
  for (uint32_t number = 1; status == -EAGAIN && number < HEAP_SEATS - 1; number++)
    if (!heap->header->seats[number].taken)
      status = occupy(heap, fd, number, claimed);
  return status;
}

/* Sweeping needs a seat. The last one is lent for that alone, so that a heap whose other seats all
 * belong to the dead can still be entered. */
static void sweep_from_spare_seat(struct heap *heap, int fd) {
  uint32_t spare = HEAP_SEATS - 1;
  struct seat_set last_borrower = {{0}};
  add_seat(&last_borrower, spare);
  if (occupy(heap, fd, spare, &heap->seat) < 0)
    return;
  take_back(heap, &last_borrower);
  sweep_locked(heap, fd);
  shs_heap_leave_seat(&heap->seat);
}

static int claim_locked(struct heap *heap, int fd, struct claimed_seat *seat) {
  int status = occupy_free_seat(heap, fd, seat);
  if (status != -EAGAIN)
    return status;
  if (heap->seat.number != 0)
    sweep_locked(heap, fd);
  else
    sweep_from_spare_seat(heap, fd);
  return occupy_free_seat(heap, fd, seat);
}

static int refuse_seat(int status) {
  if (status == -EAGAIN)
    return shs_fail(EUSERS, "the heap has reached its limit of %d processes", HEAP_SEATS - 2);
  if (status == -EACCES)
    return shs_fail(EACCES, "no process can join the heap, which was begun before this process "
                            "changed its user; until that change, make storages only by name");
  return shs_fail_system(status, "cannot join the heap");
}

int shs_heap_joinable_file(const struct heap *heap) {
  int fd = shs_heap_file(heap);
  if (fd < 0)
    return fd;
  int reopened = shs_os_file_reopen(fd, SHS_OPEN_WRITE);
  shs_os_close(reopened);
  return reopened == -EACCES ? refuse_seat(reopened) : fd;
}

int shs_heap_claim_seat(struct heap *heap, struct claimed_seat *seat) {
  int fd = shs_heap_file(heap);
  if (fd < 0)
    return fd;
  int status = shs_os_robust_lock(&heap->header->seat_lock, SHS_FOREVER);
  if (status >= 0) {
    status = claim_locked(heap, fd, seat);
    /* Sweeping at each power of two keeps the seats of short-lived processes from piling up. */
    if (status == 0 && seat->number >= 8 && (seat->number & (seat->number - 1)) == 0)
      sweep_locked(heap, fd);
    shs_os_robust_unlock(&heap->header->seat_lock);
  }
  return status < 0 ? refuse_seat(status) : 0;
}

void shs_heap_take_seat(struct heap *heap) {
  struct claimed_seat *seat = &heap->seat;
  /* Apart from the other processes' cursors, so that their holds share no cache line. */
  heap->hold_cursor = seat->number * UINT32_C(2654435761);
  if (shs_os_beacon_keep(seat->beacon_fd, &seat->keeper) == 0) {
    seat->beacon_fd = -1;
    shs_usage.mappings++;
  }
}

void shs_heap_leave_seat(struct claimed_seat *seat) {
  if (seat->keeper != NULL) {
    shs_os_beacon_put_out(seat->keeper);
    shs_usage.mappings--;
  }
  shs_os_close(seat->beacon_fd);
  *seat = (struct claimed_seat){.beacon_fd = -1};
}

int shs_heap_prepare(struct heap *heap) {
  int status = shs_heap_map_tables(heap);
  if (status < 0 || heap->seat.number != 0)
    return status;
  status = shs_heap_claim_seat(heap, &heap->seat);
  if (status == 0)
    shs_heap_take_seat(heap);
  return status;
}
