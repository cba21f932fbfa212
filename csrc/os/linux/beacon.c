#include "os/beacon.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os/memory.h"

static struct flock beacon_range(uint32_t number) {
  return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = number, .l_len = 1};
}

int shs_os_beacon_light(int fd, uint32_t number) {
  int own = shs_os_file_reopen(fd, SHS_OPEN_WRITE);
  if (own < 0)
    return own;
  struct flock range = beacon_range(number);
  if (fcntl(own, F_OFD_SETLK, &range) == 0)
    return own;
  int status = errno == EACCES ? -EAGAIN : -errno;
  close(own);
  return status;
}

int shs_os_beacon_keep(int beacon_fd, void **keeper) {
  void *page = NULL;
  int status = shs_os_map(beacon_fd, 0, 1, SHS_MAP_READ, &page);
  if (status < 0)
    return status;
  if (madvise(page, 1, MADV_DONTFORK) != 0) {
    status = -errno;
    shs_os_unmap(page, 1);
    return status;
  }
  close(beacon_fd);
  *keeper = page;
  return 0;
}

void shs_os_beacon_put_out(void *keeper) {
  shs_os_unmap(keeper, 1);
}

bool shs_os_beacon_is_lit(int fd, uint32_t number) {
  struct flock range = beacon_range(number);
  return fcntl(fd, F_OFD_GETLK, &range) != 0 || range.l_type != F_UNLCK;
}
