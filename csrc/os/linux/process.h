/* What the Linux files about processes share. */
#ifndef SHS_OS_LINUX_PROCESS_H
#define SHS_OS_LINUX_PROCESS_H

#include <errno.h>
#include <sys/wait.h>

#include "os/process.h"

/* A pidfd, which turns readable when the process ends. It is none where the kernel has no such. */
struct shs_os_handle shs_os_process_open(int32_t pid);

/* A connected pair of local sockets, of type SOCK_STREAM or SOCK_SEQPACKET. */
int shs_os_socket_pair(int type, int sockets[2]);

/* waitpid, but not ended by a signal. */
static inline pid_t shs_os_await_child(pid_t pid, int *status, int options) {
  pid_t ended;
  while ((ended = waitpid(pid, status, options)) < 0 && errno == EINTR) {
  }
  return ended;
}

#endif
