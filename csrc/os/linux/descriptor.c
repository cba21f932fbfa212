#include "os/linux/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "os/linux/handle.h"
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

int shs_os_proc_failure(int status) {
  return status == -ENOENT && access(SHS_OWN_DESCRIPTORS, F_OK) != 0 ? -SHS_ENOPROC : status;
}

struct shs_os_handle shs_os_handle_of_descriptor(int descriptor) {
  return shs_handle_of(descriptor);
}

int shs_os_descriptor_of(struct shs_os_handle handle) {
  return shs_fd_of(handle);
}

void shs_os_handle_close(struct shs_os_handle *handle) {
  shs_os_close(shs_fd_of(*handle));
  *handle = SHS_NO_HANDLE;
}

int shs_os_handle_duplicate(struct shs_os_handle handle, struct shs_os_handle *copy) {
  return shs_adopt_fd(shs_os_duplicate(shs_fd_of(handle)), copy);
}
