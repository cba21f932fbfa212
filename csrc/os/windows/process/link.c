/* A link is an event. No storage here has a descriptor, so no batch is ever sent. */
#include "os/link.h"

#include "os/probe.h"
#include "os/windows/win32.h"

int shs_os_link_open(struct shs_os_handle *near_end, struct shs_os_handle *far_end) {
  if (SHS_FAULT("CreateEvent"))
    return -ENOMEM;
  int status = shs_win32_adopt(CreateEventW(shs_win32_user_only(), FALSE, FALSE, NULL), near_end);
  if (status == 0 && (status = shs_os_handle_duplicate(*near_end, far_end)) < 0)
    shs_os_handle_close(near_end);
  return status;
}

void shs_os_link_poke(struct shs_os_handle near_end) {
  SetEvent(shs_win32_of(near_end));
}

int shs_os_fd_batch_send(struct shs_os_handle link, struct shs_os_fd_batch *batch) {
  (void)link, (void)batch;
  return -EOPNOTSUPP;
}

int shs_os_fd_batch_receive(struct shs_os_handle link, struct shs_os_fd_batch *batch) {
  (void)link, (void)batch;
  return -EAGAIN;
}

void shs_os_fd_batch_close(struct shs_os_fd_batch *batch) {
  *batch = (struct shs_os_fd_batch){0};
}
