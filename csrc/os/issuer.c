#include "os/issuer.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "os/system.h"

/* The kernel's PF_EXITING, which a zombie keeps. */
#define FLAG_EXITING 4
/* In /proc/PID/stat the flags are this many fields after the program's name. */
#define FIELDS_TO_FLAGS 7

/* Remembered with the pid, since a child may be born into another namespace. */
static uint32_t own_space(int32_t pid) {
  static _Atomic uint64_t remembered;
  uint64_t both = atomic_load_explicit(&remembered, memory_order_relaxed);
  if ((int32_t)(both >> 32) == pid)
    return (uint32_t)both;
  struct stat space;
  if (stat("/proc/thread-self/ns/pid", &space) != 0)
    return 0;
  both = (uint64_t)pid << 32 | (uint32_t)space.st_ino;
  atomic_store_explicit(&remembered, both, memory_order_relaxed);
  return (uint32_t)both;
}

void shs_os_issuer_self(struct shs_os_issuer *issuer) {
  int32_t pid = shs_os_pid();
  *issuer = (struct shs_os_issuer){pid, shs_os_uid(), own_space(pid)};
}

bool shs_os_issuer_is_near(const struct shs_os_issuer *issuer) {
  struct shs_os_issuer self;
  shs_os_issuer_self(&self);
  return issuer->uid == self.uid && issuer->space == self.space;
}

static bool is_exiting(int32_t pid) {
  char path[32], line[256];
  (void)snprintf(path, sizeof path, "/proc/%d/stat", pid);
  int fd = shs_os_file_open(path, 0);
  ssize_t length = fd < 0 ? 0 : read(fd, line, sizeof line - 1);
  shs_os_close(fd);
  line[length > 0 ? length : 0] = '\0';
  const char *field = strrchr(line, ')');
  for (int i = 0; i < FIELDS_TO_FLAGS && field != NULL; i++)
    field = strchr(field + 1, ' ');
  return field != NULL && (strtoul(field, NULL, 10) & FLAG_EXITING) != 0;
}

bool shs_os_issuer_is_gone(const struct shs_os_issuer *issuer) {
  if (!shs_os_issuer_is_near(issuer))
    return false;
  /* Signal 0 only asks, and comes last in case the process is reaped in between. EPERM means that
   * the pid now belongs to another user. */
  return issuer->pid <= 0 || is_exiting(issuer->pid) || kill(issuer->pid, 0) != 0;
}

int shs_os_issuer_pin(const struct shs_os_issuer *issuer, int fd) {
  if (!shs_os_issuer_is_near(issuer))
    return -EACCES;
  char path[48];
  int directory_length = snprintf(path, sizeof path, "/proc/%d/fd/", issuer->pid);
  (void)snprintf(path + directory_length, sizeof path - (size_t)directory_length, "%d", fd);
  int pinned = shs_os_file_open(path, SHS_OPEN_PIN);
  if (pinned != -ENOENT && pinned != -ESRCH && pinned != -EACCES && pinned != -EPERM)
    return pinned;
  /* ENOENT is also what a hidden process gives, or a missing /proc. */
  path[directory_length] = '\0';
  bool is_closed = pinned == -ENOENT && access(path, F_OK) == 0;
  return is_closed || shs_os_issuer_is_gone(issuer) ? -ESTALE : -EACCES;
}
