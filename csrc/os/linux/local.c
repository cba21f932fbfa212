#include "os/linux/local.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "os/linux/descriptor.h"
#include "os/linux/timeout.h"
#include "os/probe.h"
#include "os/system.h"

static bool is_private(const struct stat *found) {
  return S_ISDIR(found->st_mode) && found->st_uid == geteuid() && (found->st_mode & 077) == 0;
}

bool shs_os_private_directory_fits(const char *parent, const char *directory) {
  struct stat found;
  if (lstat(directory, &found) == 0)
    return is_private(&found);
  return errno == ENOENT && faccessat(AT_FDCWD, parent, W_OK | X_OK, AT_EACCESS) == 0;
}

int shs_os_private_directory_open(const char *directory) {
  if (SHS_FAULT("mkdir"))
    return -ENOSPC;
  if (mkdir(directory, 0700) != 0 && errno != EEXIST)
    return -errno;
  struct stat found;
  int fd = shs_os_lift(open(directory, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (fd < 0 || (fstat(fd, &found) == 0 && is_private(&found)))
    return fd;
  close(fd);
  return -EACCES;
}

void shs_os_local_remove(const char *path) {
  (void)remove(path);
}

static int new_socket(const char *path, struct sockaddr_un *address) {
  *address = (struct sockaddr_un){.sun_family = AF_UNIX};
  size_t length = strlen(path);
  /* An empty path would be an abstract address, which has no owner. */
  if (length == 0 || length >= sizeof address->sun_path)
    return length == 0 ? -ENOENT : -ENAMETOOLONG;
  memcpy(address->sun_path, path, length);
  if (SHS_FAULT("socket"))
    return -EMFILE;
  return shs_os_lift(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

int shs_os_local_listen(const char *path) {
  struct sockaddr_un address;
  int fd = new_socket(path, &address);
  if (fd < 0)
    return fd;
  unlink(path);
  if (bind(fd, (struct sockaddr *)&address, sizeof address) != 0 || chmod(path, 0600) != 0 ||
      listen(fd, SOMAXCONN) != 0)
    return shs_os_close_after_failure(fd);
  return fd;
}

int shs_os_local_peer(int socket) {
  struct ucred peer;
  socklen_t length = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0)
    return -errno;
  return peer.uid == geteuid() ? peer.pid : -EACCES;
}

static int keep_if_own(int socket) {
  int status = socket < 0 ? socket : shs_os_local_peer(socket);
  if (status >= 0)
    return socket;
  shs_os_close(socket);
  return status;
}

int shs_os_local_accept(int listener) {
  if (SHS_FAULT("accept"))
    return -EMFILE;
  return keep_if_own(shs_os_lift(accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)));
}

int shs_os_local_connect(const char *path) {
  struct sockaddr_un address;
  int fd = new_socket(path, &address);
  if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) != 0)
    return shs_os_close_after_failure(fd);
  return keep_if_own(fd);
}

/* After a transfer failed with errno: waits until another try is worthwhile. */
static int await_turn(int socket, short event, int64_t deadline) {
  if (errno != EAGAIN && errno != EINTR)
    return errno == ECONNRESET ? -EPIPE : -errno;
  int timeout = milliseconds_until(deadline);
  if (timeout == 0)
    return -ETIMEDOUT;
  struct pollfd awaited = {.fd = socket, .events = event};
  return poll(&awaited, 1, timeout) >= 0 || errno == EINTR ? 0 : -errno;
}

int shs_os_local_send(int socket, const void *bytes, size_t length, int64_t deadline) {
  int status = SHS_FAULT("send") ? -ENOBUFS : 0;
  for (size_t done = 0; status == 0 && done < length;) {
    ssize_t part =
        send(socket, (const char *)bytes + done, length - done, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (part < 0)
      status = await_turn(socket, POLLOUT, deadline);
    else
      done += (size_t)part;
  }
  return status;
}

int shs_os_local_receive(int socket, void *bytes, size_t room, int64_t deadline) {
  int status = SHS_FAULT("recv") ? -ENOMEM : 0;
  while (status == 0) {
    ssize_t part = recv(socket, bytes, room, MSG_DONTWAIT);
    if (part >= 0)
      return part == 0 ? -EPIPE : (int)part;
    status = await_turn(socket, POLLIN, deadline);
  }
  return status;
}
