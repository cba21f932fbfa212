#include "os/notifier.h"

#include <errno.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "os/linux/descriptor.h"
#include "os/linux/handle.h"
#include "os/probe.h"

int shs_os_notifier_open(struct shs_os_handle *notifier) {
  int fd = SHS_FAULT("eventfd") ? -EMFILE : shs_os_lift(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  return shs_adopt_fd(fd, notifier);
}

void shs_os_notifier_set(struct shs_os_handle notifier) {
  eventfd_write(shs_fd_of(notifier), 1);
}

bool shs_os_notifier_clear(struct shs_os_handle notifier) {
  eventfd_t count;
  return eventfd_read(shs_fd_of(notifier), &count) == 0;
}

static bool watch(int epoll, struct shs_os_handle watched, uint32_t events) {
  struct epoll_event event = {.events = events};
  return !shs_os_handle_is_set(watched) ||
         epoll_ctl(epoll, EPOLL_CTL_ADD, shs_fd_of(watched), &event) == 0;
}

int shs_os_listener_open(struct shs_os_handle notifier, struct shs_os_handle link,
                         struct shs_os_handle *listener) {
  int epoll = SHS_FAULT("epoll_create") ? -EMFILE : shs_os_lift(epoll_create1(EPOLL_CLOEXEC));
  if (epoll >= 0 && !(watch(epoll, notifier, EPOLLIN) && watch(epoll, link, EPOLLHUP)))
    epoll = shs_os_close_after_failure(epoll);
  return shs_adopt_fd(epoll, listener);
}

void shs_os_listener_forget(struct shs_os_handle listener, struct shs_os_handle link) {
  epoll_ctl(shs_fd_of(listener), EPOLL_CTL_DEL, shs_fd_of(link), NULL);
}
