/* A forked child gets its own seat and holds before it exists, so that the parent cannot free what
 * the child can reach. If the fork fails, that seat's liveness lock is released, and a sweep
 * undoes it all. */
#include <errno.h>

#include "core/heap/internal.h"
#include "os/probe.h"
#include "os/system.h"

static int claim_child_seats(void) {
  int status = 0;
  for (struct heap *heap = shs_heaps; heap != NULL; heap = heap->next) {
    if (heap->users > 0 && heap->seat.number != 0 && heap->child_seat.number == 0) {
      int claimed = shs_heap_claim_seat(heap, &heap->child_seat);
      /* A heap whose descriptor the host closed will never have another seat. */
      status = claimed < 0 && claimed != -EBADF ? claimed : status;
    }
  }
  return status;
}

static int copy_holds(bool is_forking) {
  int status = 0;
  for (struct heap *heap = shs_heaps; heap != NULL && status == 0; heap = heap->next)
    status = heap->users > 0 ? shs_heap_copy_holds(heap, is_forking) : 0;
  return status;
}

/* The fork cannot be cancelled from here, so this waits for locks however long it takes. */
static void before_fork(void) {
  int64_t timeout = shs_heap_set_lock_timeout(SHS_FOREVER);
  (void)claim_child_seats();
  (void)copy_holds(true);
  shs_heap_set_lock_timeout(timeout);
  SHS_STEP("heap.child_provided_for");
}

static void in_parent(void) {
  for (struct heap *heap = shs_heaps; heap != NULL; heap = heap->next) {
    shs_heap_leave_seat(&heap->child_seat);
    shs_heap_forget_copies(heap);
  }
}

static void in_child(void) {
  shs_heap_forget_identity();
  for (struct heap *heap = shs_heaps; heap != NULL; heap = heap->next) {
    /* The mapping that keeps the parent's liveness lock was not inherited. */
    shs_usage.mappings -= heap->seat.liveness.mapping != NULL;
    heap->seat.liveness.mapping = NULL;
    shs_heap_leave_seat(&heap->seat);
    struct claimed_seat none = heap->seat;
    heap->seat = heap->child_seat;
    heap->child_seat = none;
    if (heap->seat.number != 0)
      shs_heap_keep_seat(heap);
    shs_heap_adopt_copies(heap);
    heap->issued = false;
    heap->group = (struct own_group){0};
    heap->sent.first = heap->sent.end;
    memset(heap->caches, 0, sizeof heap->caches);
  }
}

struct shs_fork_hooks shs_heap_fork_hooks = {before_fork, in_parent, in_child, NULL};

int shs_heap_expect_fork(void) {
  shs_process_lock();
  int status = claim_child_seats();
  if (status == 0)
    status = copy_holds(false);
  shs_process_unlock();
  return status;
}

void shs_heap_cancel_fork(void) {
  shs_process_lock();
  in_parent();
  shs_process_unlock();
}

void shs_heap_lend(void) {
  shs_process_lock();
  for (struct heap *heap = shs_heaps; heap != NULL; heap = heap->next)
    shs_heap_freeze_holds(heap);
  shs_process_unlock();
}
