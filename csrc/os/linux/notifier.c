#include "os/notifier.h"

#include <errno.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "os/descriptor.h"
#include "os/poller.h"
#include "os/probe.h"

int shs_os_notifier_open(void) {
  return SHS_FAULT("eventfd") ? -EMFILE : shs_os_lift(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

void shs_os_notifier_set(int notifier) {
  eventfd_write(notifier, 1);
}

bool shs_os_notifier_clear(int notifier) {
  eventfd_t count;
  return eventfd_read(notifier, &count) == 0;
}

int shs_os_listener_open(int notifier, int socket) {
  int listener = shs_os_poller_open();
  if (listener < 0)
    return listener;
  struct epoll_event readable = {.events = EPOLLIN}, hanging_up = {.events = EPOLLHUP};
  if (epoll_ctl(listener, EPOLL_CTL_ADD, notifier, &readable) == 0 &&
      (socket < 0 || epoll_ctl(listener, EPOLL_CTL_ADD, socket, &hanging_up) == 0))
    return listener;
  return shs_os_close_after_failure(listener);
}

void shs_os_listener_forget(int listener, int socket) {
  epoll_ctl(listener, EPOLL_CTL_DEL, socket, NULL);
}
