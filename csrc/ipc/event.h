/* A counter in shared memory that processes wait on. A process that dies before it can wake them
 * does not leave them waiting for ever.
 *
 * A waiter first spins, then *naps* for at most SHS_WAIT_SLICE, and only then *sleeps* without
 * limit. Nappers are woken after the count moves, perhaps one at a time. If the waker or the woken
 * one dies, the other naps end by themselves. Sleepers are all woken before the count moves, and go
 * back to napping, so the count never moves while anyone sleeps. spec/models/event.pml checks
 * this. */
#ifndef SHS_IPC_EVENT_H
#define SHS_IPC_EVENT_H

#include <stdatomic.h>

#include "ipc/wait.h"

enum {
  SHS_EVENT_NAPPERS = 1,
  SHS_EVENT_SLEEPERS = 2,
  SHS_EVENT_COMING = 4, /* a waiter is spinning, or has been woken, and will look at the count */
  SHS_EVENT_WAITERS = SHS_EVENT_NAPPERS | SHS_EVENT_SLEEPERS | SHS_EVENT_COMING,
  SHS_EVENT_CLOSED = 8,
  SHS_EVENT_ONE = 16, /* the count lies above the flags, and wraps at 2^28 */
};

/* It starts as zero. */
struct shs_event {
  _Atomic uint32_t word;
};

/* A *reading*: the count, and whether it is closed. The caller then sees all that was written
 * before that count was reached. */
static inline uint32_t shs_event_read(const struct shs_event *event) {
  return atomic_load_explicit(&event->word, memory_order_acquire) & ~(uint32_t)SHS_EVENT_WAITERS;
}

static inline uint32_t shs_event_count(uint32_t reading) {
  return reading / SHS_EVENT_ONE;
}

/* How many advances lie between two counts. */
static inline uint32_t shs_event_distance(uint32_t from, uint32_t to) {
  return shs_event_count((to - from) * SHS_EVENT_ONE);
}

/* Each adds one, with a single store. Follow it with a wake-up, once no lock is held. */
void shs_event_advance(struct shs_event *event);
bool shs_event_advance_if_open(struct shs_event *event);
/* Neither makes a system call unless someone has been napping. `wake_one` also does nothing while
 * another waiter is about to look at the count. So a waiter that leaves work for others must call
 * it in turn. */
void shs_event_wake_one(struct shs_event *event);
void shs_event_wake_all(struct shs_event *event);
/* Ends every wait, though nothing has changed. */
void shs_event_rouse(struct shs_event *event);
/* Wakes everyone. */
void shs_event_close(struct shs_event *event);

/* Waits for a reading other than `seen`: 0 (perhaps spuriously), -ETIMEDOUT or -EINTR. It sets no
 * message. */
int shs_event_await(struct shs_event *event, uint32_t seen, struct shs_wait *wait);

#endif
