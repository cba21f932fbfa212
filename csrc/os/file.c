#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "os/probe.h"
#include "os/system.h"

/* Linux 6.5: a name that only has to tell files apart, which even overlayfs can give. */
#ifndef AT_HANDLE_FID
#define AT_HANDLE_FID 0x200
#endif

static int system_flags(int flags) {
  int always = O_CLOEXEC | ((flags & SHS_OPEN_NO_SYMLINK) != 0 ? O_NOFOLLOW : 0);
  if ((flags & SHS_OPEN_PIN) != 0)
    return always | O_PATH;
  return always | O_NOCTTY | O_NONBLOCK | ((flags & SHS_OPEN_WRITE) != 0 ? O_RDWR : O_RDONLY) |
         ((flags & SHS_OPEN_NEW) != 0 ? O_CREAT | O_EXCL : 0);
}

int shs_os_file_open(const char *path, int flags) {
  if (SHS_FAULT("open"))
    return -EMFILE;
  int fd;
  do
    fd = open(path, system_flags(flags), 0600);
  while (fd < 0 && errno == EINTR);
  int lifted = shs_os_lift(fd);
  if (fd >= 0 && lifted < 0 && (flags & SHS_OPEN_NEW) != 0)
    (void)unlink(path);
  return lifted;
}

/* Not /proc/self, which is empty once the first thread of a process has ended. */
void shs_os_descriptor_path(int fd, char path[static 48]) {
  (void)snprintf(path, 48, "/proc/thread-self/fd/%d", fd);
}

int shs_os_file_reopen(int fd, int flags) {
  char path[48];
  shs_os_descriptor_path(fd, path);
  return shs_os_file_open(path, flags);
}

int shs_os_file_duplicate(int fd) {
  if (SHS_FAULT("dup"))
    return -EMFILE;
  int copy = fcntl(fd, F_DUPFD_CLOEXEC, 3);
  return copy >= 0 ? copy : errno == EINVAL ? -EMFILE : -errno;
}

bool shs_os_file_allows(int fd, bool writing) {
  int flags = fcntl(fd, F_GETFL);
  if (flags < 0 || (flags & O_PATH) != 0)
    return false;
  return (flags & O_ACCMODE) == O_RDWR || ((flags & O_ACCMODE) == O_RDONLY && !writing);
}

static int examine(int fd, const char *path, int flags, struct shs_file_facts *facts) {
  struct statx found;
  if (SHS_FAULT("statx"))
    return -ENOMEM;
  if (statx(fd, path, flags, STATX_BASIC_STATS | STATX_BTIME, &found) != 0)
    return -errno;
  *facts = (struct shs_file_facts){
      .id = {makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino, 0, 0},
      .size = found.stx_size,
      .allocated = found.stx_blocks * 512,
      .uid = found.stx_uid,
      .links = found.stx_nlink,
      .regular = S_ISREG(found.stx_mode),
      .directory = S_ISDIR(found.stx_mode)};
  if ((found.stx_mask & STATX_BTIME) != 0)
    facts->id.birth = (uint64_t)found.stx_btime.tv_sec * SHS_SECOND + found.stx_btime.tv_nsec;
  return 0;
}

int shs_os_file_examine(int fd, struct shs_file_facts *facts) {
  return examine(fd, "", AT_EMPTY_PATH, facts);
}

int shs_os_path_examine(const char *path, struct shs_file_facts *facts) {
  return examine(AT_FDCWD, path, 0, facts);
}

uint64_t shs_os_file_serial(int fd) {
  union {
    struct file_handle name;
    uint8_t bytes[sizeof(struct file_handle) + MAX_HANDLE_SZ];
  } found = {.name.handle_bytes = MAX_HANDLE_SZ};
  int mount;
  if (name_to_handle_at(fd, "", &found.name, &mount, AT_EMPTY_PATH) != 0) {
    found.name.handle_bytes = MAX_HANDLE_SZ;
    if (name_to_handle_at(fd, "", &found.name, &mount, AT_EMPTY_PATH | AT_HANDLE_FID) != 0)
      return 0;
  }
  return shs_digest(found.bytes, sizeof found.name + found.name.handle_bytes);
}

uint64_t shs_os_file_room(int fd) {
  struct statvfs disk;
  if (fstatvfs(fd, &disk) != 0 || disk.f_blocks == 0)
    return UINT64_MAX;
  return (uint64_t)(geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize;
}

int shs_os_file_truncate(int fd, uint64_t size) {
  while (ftruncate(fd, (off_t)size) != 0)
    if (errno != EINTR)
      return -errno;
  return 0;
}

int shs_os_file_seal(int fd) {
  if (SHS_FAULT("seal"))
    return -EPERM;
  return fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0 ? 0 : -errno;
}

int shs_os_file_flush(void *address, size_t bytes) {
  if (SHS_FAULT("msync"))
    return -EIO;
  size_t lead = (uintptr_t)address % shs_os_page_size();
  return msync((char *)address - lead, lead + bytes, MS_SYNC) == 0 ? 0 : -errno;
}

int shs_os_path_resolve(const char *path, char resolved[SHS_MAX_PATH]) {
  if (SHS_FAULT("realpath"))
    return -ENOMEM;
  return realpath(path, resolved) != NULL ? 0 : -errno;
}

/* No probe, since this and truncating are how a failure is undone. */
int shs_os_path_remove(const char *path) {
  return unlink(path) == 0 ? 0 : -errno;
}
