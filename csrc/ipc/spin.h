/* When to spin before sleeping. Spinning pays only while the other side is running on another CPU,
 * which nobody can ask cheaply, so each waiter learns it from how its last spins ended. */
#ifndef SHS_IPC_SPIN_H
#define SHS_IPC_SPIN_H

#include <stdbool.h>
#include <stdint.h>

/* One thread's experience of one kind of wait. It starts as zeros, in private memory. */
struct shs_spin {
  uint16_t skips;   /* waits still to go straight to sleep */
  uint8_t distrust; /* the logarithm of how many the next failure skips */
  bool is_brief;    /* for waits during which other work wants this CPU */
};

/* Polls `ready` for a quarter of a millisecond, or briefly, and not past `deadline`. False means
 * that it is time to sleep, and comes at once when spinning has been failing, as on one CPU. */
bool shs_spin_until(struct shs_spin *spin, bool (*ready)(void *context), void *context,
                    int64_t deadline);

#endif
