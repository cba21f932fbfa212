/* A counter in shared memory that processes sleep on, and whose wake-ups no death can lose.
 *
 * A waiter spins, then waits for a bounded time (a nap), and only then waits without limit (a
 * sleep). Those who nap are woken after the count moves, perhaps one at a time: if the waker or the
 * woken one dies, the others' naps end anyway. Those who sleep are all woken before it moves, and
 * then nap. So the count never moves while anyone sleeps. spec/models/event.pml checks this. */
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

/* The count and whether it is closed. The reader then sees what was written before that advance. */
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
/* Neither makes a system call unless someone has been napping. `wake_one` also leaves them alone
 * while another waiter is coming, so whoever has waited calls it too if it leaves work behind. */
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
