/* A link joins a pool's caller, at the near end, to its other processes, at the far end. The caller
 * wakes the supervisor through it, and workers send descriptors. Nothing here raises SIGPIPE. */
#ifndef SHS_OS_LINK_H
#define SHS_OS_LINK_H

#include <stddef.h>

#include "os/handle.h"

int shs_os_link_open(struct shs_os_handle *near_end, struct shs_os_handle *far_end);
/* Ends the supervisor's wait, or its next one. This never waits. */
void shs_os_link_poke(struct shs_os_handle near_end);

/* Descriptors that travel together, under a tag of the sender's choice. There may be none. The
 * kernel takes only so many at once, so a batch goes in packets: one process at a time may send
 * on a link, and one receive. */
struct shs_os_fd_batch {
  uint64_t tag;
  int *fds;
  size_t count;
  size_t done; /* how many have been sent or received; start at 0 */
  int loss;    /* why some did not arrive */
};

/* Sends copies of the descriptors, and never waits. After -EAGAIN (the link is full) or
 * -ETOOMANYREFS (too many are in flight), calling again goes on where it stopped. The receiver
 * drops a batch that is left unfinished. -EPIPE when the other end is closed. */
int shs_os_fd_batch_send(struct shs_os_handle link, struct shs_os_fd_batch *batch);

/* Receives the next whole batch into a zeroed one, and never waits. After -EAGAIN, call again with
 * the same one. -EMFILE and -ENOMEM say that the batch with that `tag` and `count` is lost: none
 * of its descriptors is open, and the link is at the next. -EPIPE when no more can come. */
int shs_os_fd_batch_receive(struct shs_os_handle link, struct shs_os_fd_batch *batch);
/* Closes what was received, after any outcome, and zeroes the batch. */
void shs_os_fd_batch_close(struct shs_os_fd_batch *batch);

#endif
