/* When to spin before sleeping. Spinning pays only while the other side is running on another CPU.
 * The system has no cheap way to ask that, so each waiter goes by whether its last spins
 * succeeded. */
#ifndef SHS_IPC_SPIN_H
#define SHS_IPC_SPIN_H

#include <stdbool.h>
#include <stdint.h>

/* How one thread's recent spins for one kind of wait went. It starts as zeros, in private
 * memory. */
struct shs_spin {
  uint16_t skips;   /* waits still to go straight to sleep */
  uint8_t distrust; /* rises with each failure; `skips` grows as 2 to its power */
  bool is_brief;    /* for waits during which other work wants this CPU */
};

/* Polls `ready` for a quarter of a millisecond, or briefly, and not past `deadline`. False means
 * that it is time to sleep, and comes at once when spinning has been failing, as on one CPU. */
bool shs_spin_until(struct shs_spin *spin, bool (*ready)(void *context), void *context,
                    int64_t deadline);

#endif
