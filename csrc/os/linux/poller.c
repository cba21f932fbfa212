#include "os/linux/poller.h"

#include <errno.h>
#include <sys/epoll.h>

#include "os/linux/descriptor.h"
#include "os/linux/timeout.h"
#include "os/probe.h"

int shs_os_poller_open(void) {
  return SHS_FAULT("epoll_create") ? -EMFILE : shs_os_lift(epoll_create1(EPOLL_CLOEXEC));
}

int shs_os_poller_add(int poller, int socket, void *tag) {
  if (SHS_FAULT("epoll_ctl"))
    return -ENOMEM;
  struct epoll_event event = {.events = EPOLLIN, .data.ptr = tag};
  return epoll_ctl(poller, EPOLL_CTL_ADD, socket, &event) == 0 ? 0 : -errno;
}

int shs_os_poller_next(int poller, int64_t deadline, void **tag) {
  struct epoll_event event;
  int count = epoll_wait(poller, &event, 1, milliseconds_until(deadline));
  if (count <= 0)
    return count == 0 ? -ETIMEDOUT : -errno;
  *tag = event.data.ptr;
  return 0;
}
