/* Between handles and descriptors, for code that is built only on Linux. */
#ifndef SHS_OS_LINUX_HANDLE_H
#define SHS_OS_LINUX_HANDLE_H

#include "os/handle.h"

static inline int shs_fd_of(struct shs_os_handle handle) {
  return shs_os_handle_number(handle);
}

static inline struct shs_os_handle shs_handle_of(int fd) {
  return shs_os_handle_from_number(fd);
}

/* Takes a descriptor or a negative status. Gives 0 and the handle, or that status and none. */
static inline int shs_adopt_fd(int fd, struct shs_os_handle *handle) {
  *handle = shs_os_handle_from_number(fd);
  return fd < 0 ? fd : 0;
}

#endif
