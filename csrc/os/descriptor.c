#include "os/descriptor.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/probe.h"

int shs_os_lift(int fd) {
  if (fd < 0)
    return -errno;
  if (fd > 2)
    return fd;
  int lifted = fcntl(fd, F_DUPFD_CLOEXEC, 3);
  int status = lifted < 0 ? -errno : lifted;
  close(fd);
  return status;
}

void shs_os_close(int fd) {
  if (fd >= 0)
    close(fd);
}

int shs_os_close_after_failure(int fd) {
  int status = -errno;
  close(fd);
  return status;
}

int shs_os_duplicate(int fd) {
  if (SHS_FAULT("dup"))
    return -EMFILE;
  int copy = fcntl(fd, F_DUPFD_CLOEXEC, 3);
  return copy >= 0 ? copy : errno == EINVAL ? -EMFILE : -errno;
}

void shs_os_close_on_exec(int fd) {
  fcntl(fd, F_SETFD, FD_CLOEXEC);
}

bool shs_os_is_open(int fd) {
  return fcntl(fd, F_GETFD) >= 0;
}

void shs_os_descriptor_path(int fd, char path[static SHS_PROC_PATH_ROOM]) {
  (void)snprintf(path, SHS_PROC_PATH_ROOM, SHS_OWN_DESCRIPTORS "/%d", fd);
}

static bool must_go(int fd, const int *kept, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (kept[i] == fd)
      return false;
  struct stat found;
  return fd > 2 && fstat(fd, &found) == 0 && (S_ISFIFO(found.st_mode) || S_ISSOCK(found.st_mode));
}

int shs_os_drop_pipes_and_sockets(const int *kept, size_t count) {
  DIR *listing = SHS_FAULT("opendir") ? NULL : opendir("/proc/self/fd");
  if (listing == NULL)
    return -EMFILE;
  int dead = shs_os_lift(open("/", O_PATH | O_CLOEXEC));
  for (const struct dirent *entry; dead >= 0 && (entry = readdir(listing)) != NULL;) {
    int fd = (int)strtol(entry->d_name, NULL, 10);
    if (must_go(fd, kept, count))
      dup3(dead, fd, O_CLOEXEC);
  }
  closedir(listing);
  shs_os_close(dead);
  return dead < 0 ? dead : 0;
}
