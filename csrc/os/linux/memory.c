#include "os/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/probe.h"
#include "os/procfs.h"

/* A signal undoes a whole fallocate, so a process under a fast timer needs small steps. */
#define LARGEST_STEP (UINT64_C(64) << 20)
#define SMALLEST_STEP (UINT64_C(16) << 10)

int shs_os_anonymous_file(const char *label) {
  if (SHS_FAULT("memfd_create"))
    return -EMFILE;
  int fd = shs_os_lift(memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (fd < 0)
    return fd;
  if (fchmod(fd, 0600) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0)
    return fd;
  return shs_os_close_after_failure(fd);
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

static int check_anonymous_file(int fd, const char *label) {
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
  /* The number may be reused after that check. O_PATH fixes the file without opening it, which
   * for a device or a pipe would have effects. */
  int pinned = shs_os_file_open(path, SHS_OPEN_PIN);
  if (pinned < 0)
    return pinned == -ENOENT || pinned == -ESRCH ? -ESTALE : pinned;
  status = check_anonymous_file(pinned, file->label);
  if (status == 0)
    status = shs_os_file_reopen(pinned, SHS_OPEN_WRITE);
  close(pinned);
  return status;
}

int shs_os_open_anonymous_file(int32_t pid, int fd, const char *label) {
  return shs_os_through_live_thread(pid, open_through, &(struct labelled_file){fd, label});
}

int shs_os_reserve(int fd, uint64_t offset, uint64_t bytes) {
  if (SHS_FAULT("fallocate"))
    return -ENOSPC;
  if (!shs_os_file_may_reach(offset, bytes))
    return -EFBIG;
  uint64_t step = LARGEST_STEP;
  while (bytes > 0) {
    uint64_t part = bytes < step ? bytes : step;
    int error = posix_fallocate(fd, (off_t)offset, (off_t)part);
    if (error == 0) {
      offset += part;
      bytes -= part;
    } else if (error != EINTR) {
      return -error;
    } else if (step > SMALLEST_STEP) {
      step /= 4;
    }
  }
  return 0;
}

int shs_os_punch(int fd, uint64_t offset, uint64_t bytes) {
  if (SHS_FAULT("punch"))
    return -EOPNOTSUPP;
  int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
  return TEMP_FAILURE_RETRY(fallocate(fd, mode, (off_t)offset, (off_t)bytes)) == 0 ? 0 : -errno;
}

int shs_os_map(int fd, uint64_t offset, size_t bytes, enum shs_map_mode mode, void **address) {
  if (SHS_FAULT("mmap"))
    return -ENOMEM;
  void *mapped = mmap(NULL, bytes, mode == SHS_MAP_READ ? PROT_READ : PROT_READ | PROT_WRITE,
                      mode == SHS_MAP_PRIVATE ? MAP_PRIVATE : MAP_SHARED, fd, (off_t)offset);
  if (mapped == MAP_FAILED)
    return -errno;
  *address = mapped;
  return 0;
}

/* Not with MAP_FIXED, which unmaps the old pages even if the file then refuses to be written. */
int shs_os_map_over(int fd, uint64_t offset, size_t bytes, void *address) {
  void *fresh = NULL;
  int status = shs_os_map(fd, offset, bytes, SHS_MAP_SHARED, &fresh);
  if (status < 0 || mremap(fresh, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, address) == address)
    return status;
  status = -errno;
  munmap(fresh, bytes);
  return status;
}

void shs_os_unmap(void *address, size_t bytes) {
  munmap(address, bytes);
}

bool shs_os_limits_addresses(void) {
  struct rlimit limit;
  return getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
}
