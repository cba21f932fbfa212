#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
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
  int fd = (int)TEMP_FAILURE_RETRY(open(path, system_flags(flags), 0600));
  int lifted = shs_os_lift(fd);
  if (fd >= 0 && lifted < 0 && (flags & SHS_OPEN_NEW) != 0)
    (void)unlink(path);
  return lifted;
}

int shs_os_file_reopen(int fd, int flags) {
  char path[SHS_PROC_PATH_ROOM];
  shs_os_descriptor_path(fd, path);
  return shs_os_proc_failure(shs_os_file_open(path, flags));
}

bool shs_os_file_allows(int fd, bool writing) {
  int flags = fcntl(fd, F_GETFL);
  if (flags < 0 || (flags & O_PATH) != 0)
    return false;
  return (flags & O_ACCMODE) == O_RDWR || ((flags & O_ACCMODE) == O_RDONLY && !writing);
}

static struct shs_file_info info_of(const struct stat *found) {
  return (struct shs_file_info){.device = found->st_dev,
                                .inode = found->st_ino,
                                .size = (uint64_t)found->st_size,
                                .uid = found->st_uid,
                                .links = (uint32_t)found->st_nlink,
                                .regular = S_ISREG(found->st_mode)};
}

int shs_os_file_info(int fd, struct shs_file_info *info) {
  struct stat found;
  if (SHS_FAULT("fstat"))
    return -ENOMEM;
  if (fstat(fd, &found) != 0)
    return -errno;
  *info = info_of(&found);
  return 0;
}

int shs_os_path_info(const char *path, struct shs_file_info *info) {
  struct stat found;
  if (SHS_FAULT("lstat"))
    return -ENOMEM;
  if (lstat(path, &found) != 0)
    return -errno;
  *info = info_of(&found);
  return 0;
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

bool shs_os_file_may_reach(uint64_t offset, uint64_t bytes) {
  struct rlimit limit;
  if (offset > INT64_MAX || bytes > INT64_MAX - offset)
    return false;
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || offset + bytes <= limit.rlim_cur;
}

int shs_os_file_truncate(int fd, uint64_t size) {
  return TEMP_FAILURE_RETRY(ftruncate(fd, (off_t)size)) == 0 ? 0 : -errno;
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

int shs_os_file_lock(int fd, enum shs_file_lock lock) {
  static const int operations[] = {
      [SHS_UNLOCKED] = LOCK_UN, [SHS_LOCK_SHARED] = LOCK_SH, [SHS_LOCK_EXCLUSIVE] = LOCK_EX};
  if (lock != SHS_UNLOCKED && SHS_FAULT("flock"))
    return -ENOLCK;
  return TEMP_FAILURE_RETRY(flock(fd, operations[lock] | LOCK_NB)) == 0 ? 0 : -errno;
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
