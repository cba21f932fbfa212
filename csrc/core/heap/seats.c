/* Seats: the processes that are attached to a heap.
 *
 * A process never frees its own seat. It only releases its beacon, and a later sweep frees the
 * seat. Exiting, detaching and being killed thus all take the same path. */
#include "core/base/error.h"
#include "core/heap/internal.h"
#include "os/beacon.h"
#include "os/memory.h"
#include "os/probe.h"
#include "os/system.h"

static int occupy(struct heap *heap, int fd, uint32_t number, struct claimed_seat *claimed) {
  SHS_ASSERT(heap->has_seat_lock);
  int beacon_fd = shs_os_beacon_light(fd, number);
  if (beacon_fd < 0)
    return beacon_fd;
  struct seat *seat = &heap->header->seats[number];
  seat->occupant = (seat->occupant / HEAP_SEATS + 1) * HEAP_SEATS + number;
  if (number >= heap->header->seats_used)
    heap->header->seats_used = number + 1;
  SHS_STEP("heap.seat_lit");
  seat->left_at = 0;
  seat->lender = heap->holds.lender;
  seat->taken = true;
  *claimed = (struct claimed_seat){number, seat->occupant, beacon_fd, NULL};
  return 0;
}

static int occupy_free_seat(struct heap *heap, int fd, struct claimed_seat *claimed) {
  int status = -EAGAIN;
  for (uint32_t number = 1; status == -EAGAIN && number < HEAP_SEATS - 1; number++)
    if (!heap->header->seats[number].taken)
      status = occupy(heap, fd, number, claimed);
  return status;
}

/* Sweeping needs a seat, so the last one is reserved for it. Otherwise nobody could enter a heap
 * whose seats all belong to dead processes. Its previous user may have died too, and is swept
 * first. */
static void sweep_from_spare_seat(struct heap *heap, int fd) {
  uint32_t spare = HEAP_SEATS - 1;
  struct seat_set previous_user = {{0}};
  add_seat(&previous_user, spare);
  if (occupy(heap, fd, spare, &heap->seat) < 0)
    return;
  shs_heap_take_back(heap, &previous_user);
  shs_heap_sweep_locked(heap, fd);
  shs_heap_leave_seat(&heap->seat);
}

static int claim_locked(struct heap *heap, int fd, struct claimed_seat *seat) {
  int status = occupy_free_seat(heap, fd, seat);
  if (status != -EAGAIN)
    return status;
  if (heap->seat.number != 0)
    shs_heap_sweep_locked(heap, fd);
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
  int status = shs_heap_lock_seats(heap, true);
  if (status < 0)
    return status;
  status = claim_locked(heap, fd, seat);
  /* Sweeping at each power of two keeps the seats of short-lived processes from piling up. */
  if (status == 0 && seat->number >= 8 && (seat->number & (seat->number - 1)) == 0)
    shs_heap_sweep_locked(heap, fd);
  shs_heap_unlock_seats(heap);
  return status < 0 ? refuse_seat(status) : 0;
}

void shs_heap_keep_seat(struct heap *heap) {
  struct claimed_seat *seat = &heap->seat;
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

int shs_heap_get_own_seat(struct heap *heap) {
  int status = shs_heap_claim_seat(heap, &heap->seat);
  if (status == 0)
    shs_heap_keep_seat(heap);
  return status;
}
