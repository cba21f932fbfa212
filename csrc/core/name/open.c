/* Waiting for a name to appear. */
#include "core/base/error.h"
#include "core/name/kind.h"
#include "os/system.h"

#define FIRST_PAUSE (100 * SHS_MICROSECOND)
#define LONGEST_PAUSE (10 * SHS_MILLISECOND)

int shs_name_open(const char *name, int64_t deadline, struct shs_memory **memory,
                  struct shs_view *view) {
  int status = shs_name_check(&name);
  if (status < 0)
    return status;
  for (int64_t pause = FIRST_PAUSE;; pause += pause < LONGEST_PAUSE ? pause : 0) {
    status = shs_name_open_now(name, memory, view);
    if (status != -ENOENT || deadline == 0)
      return status;
    int64_t now = shs_os_now();
    if (now >= deadline)
      return shs_fail(ETIMEDOUT, "timed out waiting for the name '%s' to appear", name);
    if (shs_os_sleep_until(deadline - now < pause ? deadline : now + pause) == -EINTR)
      return shs_fail(EINTR, "interrupted while waiting for the name '%s'", name);
  }
}
