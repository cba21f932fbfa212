/* Passing any number of descriptors over a pair of sockets. Nothing here raises SIGPIPE. */
#ifndef SHS_OS_SOCKET_H
#define SHS_OS_SOCKET_H

#include <stddef.h>
#include <stdint.h>

/* Descriptors that travel together, under a tag of the sender's choice. There may be none. The
 * kernel takes only so many at once, so a parcel goes in packets: one process at a time may send
 * on a socket, and one receive. */
struct shs_os_parcel {
  uint64_t tag;
  int *fds;
  size_t count;
  size_t done; /* how many have been sent or received; start at 0 */
  int loss;    /* why some did not arrive */
};

/* A connected pair that keeps packets apart. */
int shs_os_socket_pair(int sockets[2]);
/* One that does not, and so is not for parcels. */
int shs_os_socket_stream_pair(int sockets[2]);

/* Sends copies of the descriptors. After -ETIMEDOUT (a deadline of 0 only tries), -EINTR or
 * -ETOOMANYREFS (too many are in flight), calling again goes on where it stopped. The receiver
 * drops a parcel that is left unfinished. -EPIPE when the other end is closed. */
int shs_os_parcel_send(int socket, struct shs_os_parcel *parcel, int64_t deadline);

/* Receives the next whole parcel into a zeroed one. After -ETIMEDOUT or -EINTR, call again with
 * the same one. -EMFILE and -ENOMEM say that the parcel with that `tag` and `count` is lost: none
 * of its descriptors is open, and the socket is at the next. -EPIPE when no more can come. */
int shs_os_parcel_receive(int socket, struct shs_os_parcel *parcel, int64_t deadline);
/* Closes what was received, after any outcome, and zeroes the parcel. */
void shs_os_parcel_close(struct shs_os_parcel *parcel);

#endif
