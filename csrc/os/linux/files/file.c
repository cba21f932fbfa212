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
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "os/linux/handle.h"
#include "os/linux/shm.h"
#include "os/probe.h"
#include "os/system.h"

/* Linux 6.5: a name that only has to tell files apart, which even overlayfs can give. */
#ifndef AT_HANDLE_FID
#define AT_HANDLE_FID 0x200
#endif

/* A signal undoes a whole fallocate, so a process under a fast timer needs small steps. */
#define LARGEST_STEP (UINT64_C(64) << 20)
#define SMALLEST_STEP (UINT64_C(16) << 10)

static int system_flags(int flags) {
  return O_NOCTTY | O_NONBLOCK | ((flags & SHS_OPEN_WRITE) != 0 ? O_RDWR : O_RDONLY) |
         ((flags & SHS_OPEN_NEW) != 0 ? O_CREAT | O_EXCL : 0) |
         ((flags & SHS_OPEN_NO_SYMLINK) != 0 ? O_NOFOLLOW : 0);
}

static int open_with(const char *path, int flags) {
  if (SHS_FAULT("open"))
    return -EMFILE;
  int fd = (int)TEMP_FAILURE_RETRY(open(path, flags | O_CLOEXEC, 0600));
  int lifted = shs_os_lift(fd);
  if (fd >= 0 && lifted < 0 && (flags & O_EXCL) != 0)
    (void)unlink(path);
  return lifted;
}

int shs_os_file_open(const char *path, int flags, struct shs_os_handle *file) {
  return shs_adopt_fd(open_with(path, system_flags(flags)), file);
}

int shs_os_locate(const char *path) {
  return open_with(path, O_PATH);
}

int shs_os_file_reopen(int fd, int flags) {
  char path[SHS_PROC_PATH_ROOM];
  shs_os_descriptor_path(fd, path);
  return shs_os_proc_failure(open_with(path, system_flags(flags)));
}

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

int shs_os_file_create_anonymous(const char *label, struct shs_os_handle *file) {
  return shs_adopt_fd(shs_os_anonymous_file(label), file);
}

bool shs_os_file_allows(struct shs_os_handle file, bool writing) {
  int flags = fcntl(shs_fd_of(file), F_GETFL);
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

/* The start of the kernel's struct statx, which musl does not declare. */
struct extended_stat {
  uint32_t mask, block_size;
  uint64_t attributes;
  uint32_t links, uid, gid;
  uint16_t mode;
  uint64_t inode, size, blocks, attributes_mask;
  struct {
    int64_t seconds;
    uint32_t nanoseconds;
  } accessed, born, changed, modified;
  uint32_t special_major, special_minor, major, minor;
  uint64_t rest[14];
};
_Static_assert(sizeof(struct extended_stat) == 256, "the kernel fills this much");
enum { WANT_BASICS = 0x7ff, WANT_BIRTH = 0x800 };

/* For a kernel or sandbox without statx. */
static int examine_without_birth(int fd, const char *path, int flags, struct extended_stat *found) {
  struct stat old;
  if (fstatat(fd, path, &old, flags) != 0)
    return -errno;
  *found = (struct extended_stat){.links = (uint32_t)old.st_nlink,
                                  .uid = old.st_uid,
                                  .mode = (uint16_t)old.st_mode,
                                  .inode = old.st_ino,
                                  .size = (uint64_t)old.st_size,
                                  .blocks = (uint64_t)old.st_blocks,
                                  .major = major(old.st_dev),
                                  .minor = minor(old.st_dev)};
  return 0;
}

static int examine(int fd, const char *path, int flags, struct shs_file_facts *facts) {
  struct extended_stat found = {0};
  if (SHS_FAULT("statx"))
    return -ENOMEM;
  if (syscall(SYS_statx, fd, path, flags, WANT_BASICS | WANT_BIRTH, &found) != 0) {
    int status = errno == ENOSYS ? examine_without_birth(fd, path, flags, &found) : -errno;
    if (status != 0)
      return status;
  }
  *facts = (struct shs_file_facts){.id = {makedev(found.major, found.minor), found.inode, 0, 0},
                                   .size = found.size,
                                   .allocated = found.blocks * 512,
                                   .uid = found.uid,
                                   .links = found.links,
                                   .regular = S_ISREG(found.mode),
                                   .directory = S_ISDIR(found.mode)};
  if ((found.mask & WANT_BIRTH) != 0)
    facts->id.birth = (uint64_t)found.born.seconds * SHS_SECOND + found.born.nanoseconds;
  return 0;
}

int shs_os_file_examine(struct shs_os_handle file, struct shs_file_facts *facts) {
  return examine(shs_fd_of(file), "", AT_EMPTY_PATH, facts);
}

int shs_os_path_examine(const char *path, struct shs_file_facts *facts) {
  return examine(AT_FDCWD, path, 0, facts);
}

uint64_t shs_os_file_serial(struct shs_os_handle file) {
  union {
    struct file_handle name;
    uint8_t bytes[sizeof(struct file_handle) + MAX_HANDLE_SZ];
  } found = {.name.handle_bytes = MAX_HANDLE_SZ};
  int fd = shs_fd_of(file), mount;
  if (name_to_handle_at(fd, "", &found.name, &mount, AT_EMPTY_PATH) != 0) {
    found.name.handle_bytes = MAX_HANDLE_SZ;
    if (name_to_handle_at(fd, "", &found.name, &mount, AT_EMPTY_PATH | AT_HANDLE_FID) != 0)
      return 0;
  }
  return shs_digest(found.bytes, sizeof found.name + found.name.handle_bytes);
}

uint64_t shs_os_file_room(struct shs_os_handle file) {
  struct statvfs disk;
  if (fstatvfs(shs_fd_of(file), &disk) != 0 || disk.f_blocks == 0)
    return UINT64_MAX;
  return (uint64_t)(geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize;
}

bool shs_os_file_may_reach(uint64_t offset, uint64_t bytes) {
  struct rlimit limit;
  if (offset > INT64_MAX || bytes > INT64_MAX - offset)
    return false;
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || offset + bytes <= limit.rlim_cur;
}

int shs_os_file_allocate(struct shs_os_handle file, uint64_t offset, uint64_t bytes) {
  if (SHS_FAULT("fallocate"))
    return -ENOSPC;
  if (!shs_os_file_may_reach(offset, bytes))
    return -EFBIG;
  uint64_t step = LARGEST_STEP;
  while (bytes > 0) {
    uint64_t part = bytes < step ? bytes : step;
    int error = posix_fallocate(shs_fd_of(file), (off_t)offset, (off_t)part);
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

int shs_os_file_truncate(struct shs_os_handle file, uint64_t size) {
  return TEMP_FAILURE_RETRY(ftruncate(shs_fd_of(file), (off_t)size)) == 0 ? 0 : -errno;
}

int shs_os_file_seal(struct shs_os_handle file) {
  if (SHS_FAULT("seal"))
    return -EPERM;
  int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
  return fcntl(shs_fd_of(file), F_ADD_SEALS, seals) == 0 ? 0 : -errno;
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

bool shs_os_path_is_absolute(const char *path) {
  return path[0] == '/';
}

const char *shs_os_shm_directory(void) {
  return SHS_SHM_MOUNT;
}

/* No probe, since this and truncating are how a failure is undone. */
int shs_os_path_remove(const char *path) {
  return unlink(path) == 0 ? 0 : -errno;
}
