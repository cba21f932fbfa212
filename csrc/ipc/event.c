#include "ipc/event.h"

#include <errno.h>

#include "ipc/spin.h"
#include "os/probe.h"
#include "os/sync.h"
#include "os/system.h"

#define WAITERS ((uint32_t)(SHS_EVENT_NAPPERS | SHS_EVENT_SLEEPERS))

/* A thread may wait on quick and slow events by turns, so it keeps their histories apart. */
#define SPIN_HISTORY_BITS 4
static _Thread_local struct shs_spin spins[1 << SPIN_HISTORY_BITS];

static struct shs_spin *spin_for(const struct shs_event *event) {
  return &spins[((uintptr_t)event * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - SPIN_HISTORY_BITS)];
}

/* Waiters raise their flags on the same word, so one of the two always sees the other's change. */
static bool add(struct shs_event *event, uint32_t amount, uint32_t unless) {
  uint32_t word = atomic_load_explicit(&event->word, memory_order_relaxed);
  while ((word & unless) == 0) {
    if (word & SHS_EVENT_SLEEPERS) {
      shs_os_clear_and_wake(&event->word, SHS_EVENT_SLEEPERS);
      SHS_STEP("event.roused");
      word = atomic_load_explicit(&event->word, memory_order_relaxed);
    } else if (atomic_compare_exchange_weak_explicit(&event->word, &word, word + amount,
                                                     memory_order_release, memory_order_relaxed)) {
      return true;
    }
  }
  return false;
}

void shs_event_advance(struct shs_event *event) {
  (void)add(event, SHS_EVENT_ONE, 0);
}

bool shs_event_advance_if_open(struct shs_event *event) {
  return add(event, SHS_EVENT_ONE, SHS_EVENT_CLOSED);
}

/* A count of nappers would go wrong at each death. The flag instead stays up until a wake-up finds
 * nobody, and lowering it wakes whoever lay down meanwhile. */
void shs_event_wake(struct shs_event *event, int nappers) {
  if ((atomic_load_explicit(&event->word, memory_order_relaxed) & SHS_EVENT_NAPPERS) == 0)
    return;
  SHS_STEP("event.waking");
  if (shs_os_wake(&event->word, nappers) == 0)
    shs_os_clear_and_wake(&event->word, SHS_EVENT_NAPPERS);
}

void shs_event_close(struct shs_event *event) {
  if (add(event, SHS_EVENT_CLOSED, SHS_EVENT_CLOSED))
    shs_event_wake(event, INT32_MAX);
}

struct watch {
  const struct shs_event *event;
  uint32_t seen;
};

static bool has_changed(void *context) {
  const struct watch *watch = context;
  return shs_event_read(watch->event) != watch->seen;
}

static int lie_down(struct shs_event *event, uint32_t seen, uint32_t flag, int64_t until) {
  uint32_t word = atomic_load_explicit(&event->word, memory_order_relaxed);
  do {
    if ((word & ~WAITERS) != seen)
      return 0;
  } while ((word & flag) == 0 &&
           !atomic_compare_exchange_weak_explicit(&event->word, &word, word | flag,
                                                  memory_order_relaxed, memory_order_relaxed));
  SHS_STEP("event.flagged");
  return shs_os_wait(&event->word, word | flag, until);
}

/* Its end is reported as -EINTR, for the sake of a signal that came during the spin. */
static int nap(struct shs_event *event, uint32_t seen, struct shs_wait *wait) {
  int64_t now = shs_os_now();
  if (now >= wait->deadline)
    return -ETIMEDOUT;
  if (wait->deadline - now <= SHS_WAIT_SLICE)
    return lie_down(event, seen, SHS_EVENT_NAPPERS, wait->deadline);
  int status = lie_down(event, seen, SHS_EVENT_NAPPERS, now + SHS_WAIT_SLICE);
  wait->idle = status == -ETIMEDOUT;
  return wait->idle ? -EINTR : status;
}

static int await_change(struct shs_event *event, uint32_t seen, struct shs_wait *wait) {
  if (wait->idle) {
    int status = lie_down(event, seen, SHS_EVENT_SLEEPERS, wait->deadline);
    wait->idle = status == -EINTR;
    return status;
  }
  struct watch watch = {event, seen};
  if (shs_spin_until(spin_for(event), has_changed, &watch, wait->deadline))
    return 0;
  return nap(event, seen, wait);
}

int shs_event_await(struct shs_event *event, uint32_t seen, struct shs_wait *wait) {
  if (wait->deadline == 0)
    return -ETIMEDOUT;
  int status = await_change(event, seen, wait);
  if (status != -ETIMEDOUT || shs_event_read(event) == seen)
    return status;
  /* The wake-up went to someone else, or died with them. The caller gets one last look. */
  wait->deadline = 0;
  return 0;
}
