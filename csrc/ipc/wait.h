/* How a blocking call waits. Each returns -EINTR, with nothing changed, whenever its caller should
 * look for signals, and is then called again with the same shs_wait:
 *
 *   struct shs_wait wait = {.deadline = deadline};
 *   while ((status = shs_channel_receive(channel, &incoming, &wait)) == -EINTR) {}
 */
#ifndef SHS_IPC_WAIT_H
#define SHS_IPC_WAIT_H

#include <stdbool.h>
#include <stdint.h>

#include "core/base/error.h"
#include "os/system.h"

/* The longest that a signal, or a wake-up that died with its sender, can go unnoticed. */
#define SHS_WAIT_SLICE (50 * SHS_MILLISECOND)

struct shs_wait {
  int64_t deadline; /* 0 polls */
  bool idle;        /* a nap has run its full time, so the next wait has no limit */
  bool never_spins;
};

/* Gives a message to a wait that timed out or was interrupted. Any other status passes through. */
static inline int shs_wait_explain(int status, const char *awaited) {
  if (status == -ETIMEDOUT)
    return shs_fail(ETIMEDOUT, "timed out waiting for %s", awaited);
  if (status == -EINTR)
    return shs_fail(EINTR, "interrupted while waiting for %s", awaited);
  return status;
}

#endif
