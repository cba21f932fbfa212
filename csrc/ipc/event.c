#include "ipc/event.h"

#include <errno.h>

#include "ipc/spin.h"
#include "os/probe.h"
#include "os/sync.h"
#include "os/system.h"

/* Whether spinning pays differs from event to event, so each thread keeps several histories, chosen
 * by the event's address. */
#define SPIN_HISTORY_BITS 4
static _Thread_local struct shs_spin spins[1 << SPIN_HISTORY_BITS];

static struct shs_spin *spin_for(const struct shs_event *event) {
  return &spins[((uintptr_t)event * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - SPIN_HISTORY_BITS)];
}

static uint32_t peek(const struct shs_event *event) {
  return atomic_load_explicit(&event->word, memory_order_relaxed);
}

/* Waiters set their flags in the same word as the count. So either a waiter sees the new count, or
 * this sees its flag. */
static bool add(struct shs_event *event, uint32_t amount, uint32_t unless) {
  uint32_t word = peek(event);
  while ((word & unless) == 0) {
    if (word & SHS_EVENT_SLEEPERS) {
      shs_os_clear_and_wake(&event->word, SHS_EVENT_SLEEPERS);
      SHS_STEP("event.roused");
      word = peek(event);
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

/* If there are nappers and no waiter is COMING, sets that flag and returns true. Other wakers then
 * skip their system call, so the caller must look at the count or wake someone who will. */
static bool set_coming(struct shs_event *event) {
  return (peek(event) & (SHS_EVENT_NAPPERS | SHS_EVENT_COMING)) == SHS_EVENT_NAPPERS &&
         (atomic_fetch_or_explicit(&event->word, SHS_EVENT_COMING, memory_order_relaxed) &
          SHS_EVENT_COMING) == 0;
}

/* Any waiter may clear the flag, since it looks at the count afterwards. This also clears a flag
 * that a dead waiter left set. */
static void clear_coming(struct shs_event *event) {
  if (peek(event) & SHS_EVENT_COMING)
    atomic_fetch_and_explicit(&event->word, ~(uint32_t)SHS_EVENT_COMING, memory_order_relaxed);
}

/* Nappers are not counted, since a dead one would never be subtracted. Their flag stays set until a
 * wake-up finds nobody. Clearing it also wakes anyone who began a nap in between. */
void shs_event_wake_one(struct shs_event *event) {
  if (!set_coming(event))
    return;
  SHS_STEP("event.waking");
  if (shs_os_wake(&event->word, 1) == 0)
    shs_os_clear_and_wake(&event->word, SHS_EVENT_NAPPERS | SHS_EVENT_COMING);
}

void shs_event_wake_all(struct shs_event *event) {
  SHS_STEP("event.waking_all");
  if (peek(event) & SHS_EVENT_NAPPERS)
    shs_os_clear_and_wake(&event->word, SHS_EVENT_NAPPERS);
}

void shs_event_rouse(struct shs_event *event) {
  if (peek(event) & (SHS_EVENT_NAPPERS | SHS_EVENT_SLEEPERS))
    shs_os_clear_and_wake(&event->word, SHS_EVENT_NAPPERS | SHS_EVENT_SLEEPERS);
}

void shs_event_close(struct shs_event *event) {
  if (add(event, SHS_EVENT_CLOSED, SHS_EVENT_CLOSED))
    shs_event_wake_all(event);
}

struct watch {
  struct shs_event *event;
  uint32_t seen;
};

static bool has_changed(void *context) {
  const struct watch *watch = context;
  if (shs_event_read(watch->event) != watch->seen)
    return true;
  (void)set_coming(watch->event);
  return false;
}

static int flag_and_wait(struct shs_event *event, uint32_t seen, uint32_t flag, int64_t until) {
  uint32_t word = peek(event), flagged;
  do {
    if ((word & ~(uint32_t)SHS_EVENT_WAITERS) != seen)
      return 0;
    flagged = (word | flag) & ~(uint32_t)SHS_EVENT_COMING;
  } while (!atomic_compare_exchange_weak_explicit(&event->word, &word, flagged,
                                                  memory_order_relaxed, memory_order_relaxed));
  SHS_STEP("event.flagged");
  return shs_os_wait(&event->word, flagged, until);
}

/* A nap that runs its full time gives -EINTR. The caller then looks for a signal that came during
 * the spin, which interrupted no system call. */
static int nap(struct shs_event *event, uint32_t seen, struct shs_wait *wait) {
  int64_t now = shs_os_now();
  if (now >= wait->deadline)
    return -ETIMEDOUT;
  if (wait->deadline - now <= SHS_WAIT_SLICE)
    return flag_and_wait(event, seen, SHS_EVENT_NAPPERS, wait->deadline);
  int status = flag_and_wait(event, seen, SHS_EVENT_NAPPERS, now + SHS_WAIT_SLICE);
  wait->idle = status == -ETIMEDOUT;
  return wait->idle ? -EINTR : status;
}

static int await_change(struct shs_event *event, uint32_t seen, struct shs_wait *wait) {
  if (wait->idle) {
    int status = flag_and_wait(event, seen, SHS_EVENT_SLEEPERS, wait->deadline);
    wait->idle = status == -EINTR;
    return status;
  }
  struct watch watch = {event, seen};
  if (!wait->never_spins && shs_spin_until(spin_for(event), has_changed, &watch, wait->deadline))
    return 0;
  return nap(event, seen, wait);
}

int shs_event_await(struct shs_event *event, uint32_t seen, struct shs_wait *wait) {
  if (wait->deadline == 0)
    return -ETIMEDOUT;
  int status = await_change(event, seen, wait);
  clear_coming(event);
  if (status != -ETIMEDOUT || shs_event_read(event) == seen)
    return status;
  /* The count moved although nothing woke this waiter: the wake-up went to another, or its sender
   * died. The caller gets one more look before it times out. */
  wait->deadline = 0;
  return 0;
}
