#include "os/link.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/linux/descriptor.h"
#include "os/linux/handle.h"
#include "os/linux/process.h"
#include "os/probe.h"
#include "os/system.h"

/* One less than the kernel's SCM_MAX_FD: musl's sendmsg takes no more. */
#define MOST_IN_PACKET 252

/* A packet carries the descriptors of its batch from `first`, as many as fit. */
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

int shs_os_socket_pair(int type, int sockets[2]) {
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

int shs_os_link_open(struct shs_os_handle *near_end, struct shs_os_handle *far_end) {
  int sockets[2] = {-1, -1};
  int status = shs_os_socket_pair(SOCK_SEQPACKET, sockets);
  if (status < 0)
    return status;
  shs_adopt_fd(sockets[0], near_end);
  return shs_adopt_fd(sockets[1], far_end);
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

int shs_os_fd_batch_send(struct shs_os_handle link, struct shs_os_fd_batch *batch) {
  for (;;) {
    struct packet packet = {batch->tag, (uint32_t)batch->count, (uint32_t)batch->done};
    int status = send_packet(shs_fd_of(link), &packet, batch->fds);
    if (status < 0)
      return status;
    batch->done += count_in(&packet);
    if (batch->done == batch->count)
      return 0;
  }
}

/* A poke is an empty batch. If the socket is full, the supervisor has pokes enough to read. */
void shs_os_link_poke(struct shs_os_handle near_end) {
  struct packet poke = {0};
  (void)send(shs_fd_of(near_end), &poke, sizeof poke, MSG_NOSIGNAL | MSG_DONTWAIT);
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

static void lose(struct shs_os_fd_batch *batch, int why) {
  if (batch->fds != NULL)
    close_all(batch->fds, batch->done);
  shs_os_free(batch->fds);
  batch->fds = NULL;
  batch->loss = why;
}

void shs_os_fd_batch_close(struct shs_os_fd_batch *batch) {
  lose(batch, 0);
  *batch = (struct shs_os_fd_batch){0};
}

static void begin(struct shs_os_fd_batch *batch, const struct packet *packet) {
  shs_os_fd_batch_close(batch);
  batch->tag = packet->tag;
  batch->count = packet->total;
  if (batch->count == 0)
    return;
  batch->fds = shs_os_alloc_zeroed(batch->count, sizeof *batch->fds);
  if (batch->fds == NULL)
    batch->loss = -ENOMEM;
}

static bool lift_all(int *fds, size_t count) {
  bool lifted = true;
  for (size_t i = 0; i < count; i++) {
    fds[i] = shs_os_lift(fds[i]);
    lifted = lifted && fds[i] >= 0;
  }
  return lifted;
}

/* Returns whether the packet ended its batch. */
static bool add_packet(struct shs_os_fd_batch *batch, struct arrival *arrival) {
  const struct packet *packet = &arrival->packet;
  if (packet->first == 0)
    begin(batch, packet);
  /* The rest of a batch whose start went to a receiver that has since died. */
  if (packet->tag != batch->tag || packet->total != batch->count || packet->first != batch->done) {
    close_all(arrival->fds, arrival->count);
    return false;
  }
  if (batch->loss == 0 && (arrival->count < count_in(packet) || SHS_FAULT("recvmsg") ||
                           !lift_all(arrival->fds, arrival->count)))
    lose(batch, -EMFILE);
  if (batch->fds != NULL)
    memcpy(batch->fds + batch->done, arrival->fds, arrival->count * sizeof(int));
  else
    close_all(arrival->fds, arrival->count);
  batch->done += count_in(packet);
  return batch->done == batch->count;
}

int shs_os_fd_batch_receive(struct shs_os_handle link, struct shs_os_fd_batch *batch) {
  for (;;) {
    struct arrival arrival;
    int status = receive_packet(shs_fd_of(link), &arrival);
    if (status == 0 && add_packet(batch, &arrival))
      return batch->loss;
    if (status < 0)
      return status;
  }
}
