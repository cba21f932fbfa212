/* A forked child gets its own seat and holds before it exists, so that the parent cannot free what
 * the child can reach. If the fork fails, that seat's beacon goes out and a sweep undoes it all. */
#include <errno.h>

#include "core/heap/internal.h"
#include "core/kinds.h"
#include "os/probe.h"

static void hold_for_child(struct shs_memory *memory, void *context) {
  (void)context;
  struct block_memory *state = block_memory(memory);
  struct heap *heap = state->heap;
  state->holds[!heap->side] = 0;
  if (state->holds[heap->side] == 0)
    return;
  struct record *record = shs_heap_lock_record(heap, state->block);
  uint32_t child = heap->child_seat.number;
  int hold = child == 0
                 ? -1
                 : shs_heap_add_hold(heap, record, hold_word(state->block, HOLD_PROCESS, child), 0);
  if (hold > 0)
    state->holds[!heap->side] = (uint32_t)hold;
  else
    record->flags |= RECORD_PINNED;
  shs_heap_unlock_record(record);
}

static int claim_child_seats(void) {
  int status = 0;
  for (struct heap *heap = shs_heap_first(); heap != NULL; heap = heap->next) {
    if (heap->users > 0 && heap->seat.number != 0 && heap->child_seat.number == 0) {
      int claimed = shs_heap_claim_seat(heap, &heap->child_seat);
      /* A heap whose descriptor the host closed will never have another seat. */
      status = claimed < 0 && claimed != -EBADF ? claimed : status;
    }
  }
  return status;
}

static void before_fork(void) {
  (void)claim_child_seats();
  shs_memory_each(&shs_heap_kind, hold_for_child, NULL);
  SHS_STEP("heap.child_provided_for");
}

static void in_parent(void) {
  for (struct heap *heap = shs_heap_first(); heap != NULL; heap = heap->next)
    shs_heap_leave_seat(&heap->child_seat);
}

static void in_child(void) {
  shs_heap_forget_identity();
  for (struct heap *heap = shs_heap_first(); heap != NULL; heap = heap->next) {
    /* The mapping that keeps the parent's beacon lit was not inherited. */
    shs_usage.mappings -= heap->seat.keeper != NULL;
    heap->seat.keeper = NULL;
    shs_heap_leave_seat(&heap->seat);
    struct claimed_seat none = heap->seat;
    heap->seat = heap->child_seat;
    heap->child_seat = none;
    if (heap->seat.number != 0)
      shs_heap_take_seat(heap);
    heap->side = !heap->side;
    heap->issued = false;
    heap->recent_count = 0;
    memset(heap->caches, 0, sizeof heap->caches);
  }
}

struct shs_fork_hooks shs_heap_fork_hooks = {before_fork, in_parent, in_child, NULL};

int shs_heap_expect_fork(void) {
  shs_process_lock();
  int status = claim_child_seats();
  shs_process_unlock();
  return status;
}

void shs_heap_cancel_fork(void) {
  shs_process_lock();
  in_parent();
  shs_process_unlock();
}
