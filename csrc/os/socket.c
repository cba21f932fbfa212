#include "os/socket.h"

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "os/probe.h"
#include "os/system.h"
#include "os/timeout.h"

/* The kernel's SCM_MAX_FD. */
#define MOST_IN_PACKET 253

/* A packet carries the descriptors of its parcel from `first`, as many as fit. */
struct packet {
  uint64_t tag;
  uint32_t total, first;
};

union control {
  struct cmsghdr header;
  char room[CMSG_SPACE(MOST_IN_PACKET * sizeof(int))];
};

static size_t count_in(const struct packet *packet) {
  size_t left = packet->total - packet->first;
  return left < MOST_IN_PACKET ? left : MOST_IN_PACKET;
}

static int open_pair(int type, int sockets[2]) {
  if (SHS_FAULT("socketpair"))
    return -EMFILE;
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, sockets) != 0)
    return -errno;
  sockets[0] = shs_os_lift(sockets[0]);
  sockets[1] = shs_os_lift(sockets[1]);
  if (sockets[0] >= 0 && sockets[1] >= 0)
    return 0;
  shs_os_close(sockets[0]);
  shs_os_close(sockets[1]);
  return sockets[0] < 0 ? sockets[0] : sockets[1];
}

int shs_os_socket_pair(int sockets[2]) {
  return open_pair(SOCK_SEQPACKET, sockets);
}

int shs_os_socket_stream_pair(int sockets[2]) {
  return open_pair(SOCK_STREAM, sockets);
}

static int await(int socket, short event, int64_t deadline) {
  int64_t left = deadline - shs_os_now();
  if (left <= 0)
    return -ETIMEDOUT;
  struct pollfd watched = {.fd = socket, .events = event};
  struct timespec timeout = to_timespec(left);
  return ppoll(&watched, 1, deadline == SHS_FOREVER ? NULL : &timeout, NULL) < 0 ? -errno : 0;
}

static int last_error(void) {
  return errno == ECONNRESET ? -EPIPE : -errno;
}

static int send_packet(int socket, struct packet *packet, const int *fds) {
  union control control;
  size_t bytes = count_in(packet) * sizeof *fds;
  struct iovec data = {packet, sizeof *packet};
  struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
  if (bytes > 0) {
    memset(&control, 0, CMSG_SPACE(bytes));
    control.header.cmsg_len = CMSG_LEN(bytes);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(control.room + CMSG_LEN(0), fds + packet->first, bytes);
    message.msg_control = &control;
    message.msg_controllen = CMSG_SPACE(bytes);
  }
  if (SHS_FAULT("sendmsg"))
    return -ENOBUFS;
  return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? last_error() : 0;
}

int shs_os_parcel_send(int socket, struct shs_os_parcel *parcel, int64_t deadline) {
  for (;;) {
    struct packet packet = {parcel->tag, (uint32_t)parcel->count, (uint32_t)parcel->done};
    int status = send_packet(socket, &packet, parcel->fds);
    if (status == 0) {
      parcel->done += count_in(&packet);
      if (parcel->done == parcel->count)
        return 0;
    } else if (status != -EAGAIN || (status = await(socket, POLLOUT, deadline)) < 0) {
      return status;
    }
  }
}

/* A packet as it came: `count` falls short when the descriptor table was full. */
struct arrival {
  struct packet packet;
  int fds[MOST_IN_PACKET];
  size_t count;
};

static void close_all(const int *fds, size_t count) {
  for (size_t i = 0; i < count; i++)
    shs_os_close(fds[i]);
}

static int receive_packet(int socket, struct arrival *arrival) {
  union control control;
  struct iovec data = {&arrival->packet, sizeof arrival->packet};
  struct msghdr message = {
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  ssize_t length;
  /* A peer that closes with packets unread resets the socket, but what it sent is still there. */
  do
    length = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT | MSG_TRUNC);
  while (length < 0 && errno == ECONNRESET);
  if (length < 0)
    return -errno;
  arrival->count = 0;
  const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
  if (header != NULL && header->cmsg_type == SCM_RIGHTS) {
    arrival->count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    arrival->count = arrival->count < MOST_IN_PACKET ? arrival->count : MOST_IN_PACKET;
    memcpy(arrival->fds, control.room + CMSG_LEN(0), arrival->count * sizeof(int));
  }
  if (length == sizeof arrival->packet && arrival->packet.first <= arrival->packet.total &&
      arrival->count <= count_in(&arrival->packet))
    return 0;
  close_all(arrival->fds, arrival->count);
  return length == 0 ? -EPIPE : -EBADMSG;
}

static void lose(struct shs_os_parcel *parcel, int why) {
  if (parcel->fds != NULL)
    close_all(parcel->fds, parcel->done);
  shs_os_free(parcel->fds);
  parcel->fds = NULL;
  parcel->loss = why;
}

void shs_os_parcel_close(struct shs_os_parcel *parcel) {
  lose(parcel, 0);
  *parcel = (struct shs_os_parcel){0};
}

static void begin(struct shs_os_parcel *parcel, const struct packet *packet) {
  shs_os_parcel_close(parcel);
  parcel->tag = packet->tag;
  parcel->count = packet->total;
  if (parcel->count == 0)
    return;
  parcel->fds = shs_os_alloc_zeroed(parcel->count, sizeof *parcel->fds);
  if (parcel->fds == NULL)
    parcel->loss = -ENOMEM;
}

static bool lift_all(int *fds, size_t count) {
  bool lifted = true;
  for (size_t i = 0; i < count; i++) {
    fds[i] = shs_os_lift(fds[i]);
    lifted = lifted && fds[i] >= 0;
  }
  return lifted;
}

/* Returns whether the packet ended its parcel. */
static bool add_packet(struct shs_os_parcel *parcel, struct arrival *arrival) {
  const struct packet *packet = &arrival->packet;
  if (packet->first == 0)
    begin(parcel, packet);
  /* The rest of a parcel whose start went to a receiver that has since died. */
  if (packet->tag != parcel->tag || packet->total != parcel->count ||
      packet->first != parcel->done) {
    close_all(arrival->fds, arrival->count);
    return false;
  }
  if (parcel->loss == 0 && (arrival->count < count_in(packet) || SHS_FAULT("recvmsg") ||
                            !lift_all(arrival->fds, arrival->count)))
    lose(parcel, -EMFILE);
  if (parcel->fds != NULL)
    memcpy(parcel->fds + parcel->done, arrival->fds, arrival->count * sizeof(int));
  else
    close_all(arrival->fds, arrival->count);
  parcel->done += count_in(packet);
  return parcel->done == parcel->count;
}

int shs_os_parcel_receive(int socket, struct shs_os_parcel *parcel, int64_t deadline) {
  for (;;) {
    struct arrival arrival;
    int status = receive_packet(socket, &arrival);
    if (status == 0 && add_packet(parcel, &arrival))
      return parcel->loss;
    if (status == -EAGAIN)
      status = await(socket, POLLIN, deadline);
    if (status < 0)
      return status;
  }
}
