/* Passing any number of descriptors over a pair of sockets. Nothing here raises SIGPIPE. */
#ifndef SHS_OS_SOCKET_H
#define SHS_OS_SOCKET_H

#include <stddef.h>
#include <stdint.h>

/* Descriptors that travel together, under a tag of the sender's choice. There may be none. The
 * kernel takes only so many at once, so a batch goes in packets: one process at a time may send
 * on a socket, and one receive. */
struct shs_os_fd_batch {
  uint64_t tag;
  int *fds;
  size_t count;
  size_t done; /* how many have been sent or received; start at 0 */
  int loss;    /* why some did not arrive */
};

/* A connected pair that keeps packets apart. */
int shs_os_socket_pair(int sockets[2]);
/* One that does not, and so is not for batches. */
int shs_os_socket_stream_pair(int sockets[2]);

/* Sends copies of the descriptors, and never waits. After -EAGAIN (the socket is full) or
 * -ETOOMANYREFS (too many are in flight), calling again goes on where it stopped. The receiver
 * drops a batch that is left unfinished. -EPIPE when the other end is closed. */
int shs_os_fd_batch_send(int socket, struct shs_os_fd_batch *batch);

/* Receives the next whole batch into a zeroed one, and never waits. After -EAGAIN, call again with
 * the same one. -EMFILE and -ENOMEM say that the batch with that `tag` and `count` is lost: none
 * of its descriptors is open, and the socket is at the next. -EPIPE when no more can come. */
int shs_os_fd_batch_receive(int socket, struct shs_os_fd_batch *batch);
/* Closes what was received, after any outcome, and zeroes the batch. */
void shs_os_fd_batch_close(struct shs_os_fd_batch *batch);

#endif
