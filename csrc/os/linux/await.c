/* The two ways to wait for a notifier: here, or in the host's event loop. */
#include <errno.h>
#include <poll.h>

#include "os/linux/handle.h"
#include "os/linux/timeout.h"
#include "os/notifier.h"

int shs_os_await_any(const struct shs_os_handle *handles, size_t count, int64_t deadline) {
  struct pollfd *awaited = shs_os_alloc_zeroed(count, sizeof *awaited);
  if (awaited == NULL)
    return -ENOMEM;
  for (size_t i = 0; i < count; i++)
    awaited[i] = (struct pollfd){.fd = shs_fd_of(handles[i]), .events = POLLIN};
  int64_t left = deadline - shs_os_now();
  struct timespec timeout = to_timespec(left > 0 ? left : 0);
  int ready = ppoll(awaited, count, deadline == SHS_FOREVER ? NULL : &timeout, NULL);
  int status = ready < 0 ? -errno : 0;
  shs_os_free(awaited);
  return ready == 0 ? -ETIMEDOUT : status;
}

int shs_os_event_loop_descriptor(struct shs_os_handle handle) {
  return shs_fd_of(handle);
}
