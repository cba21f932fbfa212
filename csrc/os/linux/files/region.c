/* A region is a memfd that can grow but never shrink. Other processes open it through /proc. A
 * liveness lock is a lock on one of its bytes, which belongs to an open file description. */
#include "os/region.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os/linux/descriptor.h"
#include "os/linux/handle.h"
#include "os/linux/procfs.h"
#include "os/memory.h"
#include "os/probe.h"

int shs_os_region_adopt(struct shs_os_handle handle, struct shs_os_region *region) {
  struct shs_file_info info;
  int status = shs_os_file_info(shs_fd_of(handle), &info);
  if (status != 0) {
    shs_os_handle_close(&handle);
    return status;
  }
  *region = (struct shs_os_region){handle, info.inode, info.size};
  return 0;
}

int shs_os_region_create(const char *label, uint64_t capacity, struct shs_os_region *region) {
  (void)capacity;
  int fd = shs_os_anonymous_file(label);
  return fd < 0 ? fd : shs_os_region_adopt(shs_handle_of(fd), region);
}

static int check_label(const char *path, const char *label) {
  char expected[320], found[320];
  int length = snprintf(expected, sizeof expected, "/memfd:%s (deleted)", label);
  ssize_t found_length = readlink(path, found, sizeof found);
  if (found_length < 0) {
    int status = shs_os_proc_failure(-errno);
    return status == -ENOENT || status == -ESRCH ? -ESTALE : status;
  }
  return found_length == length && memcmp(found, expected, (size_t)length) == 0 ? 0 : -ESTALE;
}

static int check_label_and_owner(int fd, const char *label) {
  char path[SHS_PROC_PATH_ROOM];
  struct shs_file_info info = {0};
  shs_os_descriptor_path(fd, path);
  int status = check_label(path, label);
  if (status == 0)
    status = shs_os_file_info(fd, &info);
  return status == 0 && info.uid != geteuid() ? -EACCES : status;
}

struct labelled_file {
  int fd;
  const char *label;
};

static int open_through(int32_t thread, const void *context) {
  const struct labelled_file *file = context;
  char path[SHS_PROC_PATH_ROOM];
  (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", thread, file->fd);
  int status = check_label(path, file->label);
  if (status < 0)
    return status;
  /* The number may be reused after that check. */
  int located = shs_os_locate(path);
  if (located < 0)
    return located == -ENOENT || located == -ESRCH ? -ESTALE : located;
  status = check_label_and_owner(located, file->label);
  if (status == 0)
    status = shs_os_file_reopen(located, SHS_OPEN_WRITE);
  close(located);
  return status;
}

int shs_os_region_attach(const char *label, int32_t pid, int32_t number,
                         struct shs_os_region *region) {
  int fd = shs_os_through_live_thread(pid, open_through, &(struct labelled_file){number, label});
  return fd < 0 ? fd : shs_os_region_adopt(shs_handle_of(fd), region);
}

int shs_os_region_check(const struct shs_os_region *region) {
  struct shs_file_info info;
  int status = shs_os_file_info(shs_fd_of(region->handle), &info);
  return status == 0 && (info.inode != region->id || info.links != 0) ? -EBADF : status;
}

void shs_os_region_close(struct shs_os_region *region) {
  /* If the host closed the descriptor, its number may be another file's by now. */
  if (shs_os_handle_is_set(region->handle) && shs_os_region_check(region) != -EBADF)
    shs_os_handle_close(&region->handle);
  *region = (struct shs_os_region){0};
}

bool shs_os_region_is_accessible(const struct shs_os_region *region) {
  int reopened = shs_os_file_reopen(shs_fd_of(region->handle), SHS_OPEN_WRITE);
  shs_os_close(reopened);
  return reopened != -EACCES;
}

int shs_os_region_commit(const struct shs_os_region *region, uint64_t offset, uint64_t bytes) {
  return shs_os_file_allocate(region->handle, offset, bytes);
}

int shs_os_region_discard(const struct shs_os_region *region, uint64_t offset, uint64_t bytes) {
  if (SHS_FAULT("punch"))
    return -EOPNOTSUPP;
  int fd = shs_fd_of(region->handle), mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
  return TEMP_FAILURE_RETRY(fallocate(fd, mode, (off_t)offset, (off_t)bytes)) == 0 ? 0 : -errno;
}

int shs_os_region_map(const struct shs_os_region *region, uint64_t offset, size_t bytes,
                      void **address) {
  return shs_os_map(region->handle, offset, bytes, SHS_MAP_SHARED, address);
}

bool shs_os_is_committed(const void *address, size_t bytes) {
  (void)address;
  (void)bytes;
  return true;
}

static struct flock byte_lock(uint32_t number) {
  return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = number, .l_len = 1};
}

int shs_os_liveness_acquire(const struct shs_os_region *region, uint32_t number,
                            struct shs_os_liveness *lock) {
  int own = shs_os_file_reopen(shs_fd_of(region->handle), SHS_OPEN_WRITE);
  if (own < 0)
    return own;
  struct flock range = byte_lock(number);
  if (fcntl(own, F_OFD_SETLK, &range) != 0) {
    int status = shs_os_close_after_failure(own);
    return status == -EACCES ? -EAGAIN : status;
  }
  *lock = (struct shs_os_liveness){.handle = shs_handle_of(own)};
  return 0;
}

/* A mapping keeps its open file description, and so the lock. */
int shs_os_liveness_bind(struct shs_os_liveness *lock) {
  void *page = NULL;
  int status = shs_os_map(lock->handle, 0, 1, SHS_MAP_READ, &page);
  if (status < 0)
    return status;
  if (madvise(page, 1, MADV_DONTFORK) != 0) {
    status = -errno;
    shs_os_unmap(page, 1);
    return status;
  }
  shs_os_handle_close(&lock->handle);
  lock->mapping = page;
  return 0;
}

void shs_os_liveness_release(struct shs_os_liveness *lock) {
  if (lock->mapping != NULL)
    shs_os_unmap(lock->mapping, 1);
  lock->mapping = NULL;
  shs_os_handle_close(&lock->handle);
}

bool shs_os_liveness_is_held(const struct shs_os_region *region, uint32_t number) {
  struct flock range = byte_lock(number);
  return fcntl(shs_fd_of(region->handle), F_OFD_GETLK, &range) != 0 || range.l_type != F_UNLCK;
}
