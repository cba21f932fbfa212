/* Seats: the processes that are attached to a heap.
 *
 * A process never frees its own seat. It only releases its liveness lock, and a later sweep frees
 * the seat. Exiting, detaching and being killed thus all take the same path. */
#include "core/base/error.h"
#include "core/heap/internal.h"
#include "os/probe.h"
#include "os/system.h"

static int occupy(struct heap *heap, uint32_t number, struct claimed_seat *claimed) {
  SHS_ASSERT(heap->has_seat_lock);
  struct shs_os_liveness liveness;
  int status = shs_os_liveness_acquire(&heap->region, number, &liveness);
  if (status < 0)
    return status;
  struct seat *seat = &heap->header->seats[number];
  seat->occupant = (seat->occupant / HEAP_SEATS + 1) * HEAP_SEATS + number;
  if (number >= heap->header->seats_used)
    heap->header->seats_used = number + 1;
  SHS_STEP("heap.seat_locked");
  seat->left_at = 0;
  seat->lender = heap->holds.lender;
  seat->taken = true;
  *claimed = (struct claimed_seat){number, seat->occupant, liveness};
  return 0;
}

static int occupy_free_seat(struct heap *heap, struct claimed_seat *claimed) {
  int status = -EAGAIN;
  for (uint32_t number = 1; status == -EAGAIN && number < HEAP_SEATS - 1; number++)
    if (!heap->header->seats[number].taken)
      status = occupy(heap, number, claimed);
  return status;
}

/* Sweeping needs a seat, so the last one is reserved for it. Otherwise nobody could enter a heap
 * whose seats all belong to dead processes. Its previous user may have died too, and is swept
 * first. */
static void sweep_from_spare_seat(struct heap *heap) {
  uint32_t spare = HEAP_SEATS - 1;
  struct seat_set previous_user = {{0}};
  add_seat(&previous_user, spare);
  if (occupy(heap, spare, &heap->seat) < 0)
    return;
  shs_heap_take_back(heap, &previous_user);
  shs_heap_sweep_locked(heap);
  shs_heap_leave_seat(&heap->seat);
}

static int claim_locked(struct heap *heap, struct claimed_seat *seat) {
  int status = occupy_free_seat(heap, seat);
  if (status != -EAGAIN)
    return status;
  if (heap->seat.number != 0)
    shs_heap_sweep_locked(heap);
  else
    sweep_from_spare_seat(heap);
  return occupy_free_seat(heap, seat);
}

static int refuse_seat(int status) {
  if (status == -EAGAIN)
    return shs_fail(EUSERS, "the heap has reached its limit of %d processes", HEAP_SEATS - 2);
  if (status == -EACCES)
    return shs_fail(EACCES, "no process can join the heap, which was begun before this process "
                            "changed its user; until that change, make storages only by name");
  return shs_fail_system(status, "cannot join the heap");
}

int shs_heap_check_joinable(const struct heap *heap) {
  int status = shs_heap_check_region(heap);
  return status < 0 || shs_os_region_is_accessible(&heap->region) ? status : refuse_seat(-EACCES);
}

int shs_heap_claim_seat(struct heap *heap, struct claimed_seat *seat) {
  int status = shs_heap_check_region(heap);
  if (status < 0)
    return status;
  status = shs_heap_lock_seats(heap, true);
  if (status < 0)
    return status;
  status = claim_locked(heap, seat);
  /* Sweeping at each power of two keeps the seats of short-lived processes from piling up. */
  if (status == 0 && seat->number >= 8 && (seat->number & (seat->number - 1)) == 0)
    shs_heap_sweep_locked(heap);
  shs_heap_unlock_seats(heap);
  return status < 0 ? refuse_seat(status) : 0;
}

void shs_heap_keep_seat(struct heap *heap) {
  (void)shs_os_liveness_bind(&heap->seat.liveness);
  shs_usage.mappings += heap->seat.liveness.mapping != NULL;
}

void shs_heap_leave_seat(struct claimed_seat *seat) {
  shs_usage.mappings -= seat->liveness.mapping != NULL;
  shs_os_liveness_release(&seat->liveness);
  *seat = (struct claimed_seat){0};
}

int shs_heap_get_own_seat(struct heap *heap) {
  int status = shs_heap_claim_seat(heap, &heap->seat);
  if (status == 0)
    shs_heap_keep_seat(heap);
  return status;
}
