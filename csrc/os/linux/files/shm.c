#include "os/linux/shm.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "os/probe.h"

struct path {
  char text[sizeof SHS_SHM_MOUNT + NAME_MAX + 1];
};

static struct path path_of(const char *name) {
  struct path path;
  (void)snprintf(path.text, sizeof path.text, SHS_SHM_MOUNT "/%s", name);
  return path;
}

static int open_object(const char *name, int flags) {
  if (SHS_FAULT("shm_open"))
    return -EMFILE;
  struct path path = path_of(name);
  return shs_os_lift((int)TEMP_FAILURE_RETRY(open(path.text, flags | O_CLOEXEC, 0600)));
}

int shs_os_shm_open(const char *name) {
  return open_object(name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
}

int shs_os_shm_create_unnamed(void) {
  int fd = open_object("", O_RDWR | O_TMPFILE);
  /* The umask may have taken away the owner's own access. */
  return fd < 0 || fchmod(fd, 0600) == 0 ? fd : shs_os_close_after_failure(fd);
}

int shs_os_shm_link(int fd, const char *name) {
  if (SHS_FAULT("linkat"))
    return -ENOSPC;
  struct path path = path_of(name);
  if (linkat(fd, "", AT_FDCWD, path.text, AT_EMPTY_PATH) == 0)
    return 0;
  if (errno != ENOENT)
    return -errno;
  /* Older kernels allow the first way only to the privileged. */
  char source[SHS_PROC_PATH_ROOM];
  shs_os_descriptor_path(fd, source);
  return linkat(AT_FDCWD, source, AT_FDCWD, path.text, AT_SYMLINK_FOLLOW) == 0 ? 0 : -errno;
}

int shs_os_shm_unlink(const char *name) {
  if (SHS_FAULT("shm_unlink"))
    return -EACCES;
  struct path path = path_of(name);
  return unlink(path.text) == 0 ? 0 : -errno;
}

int shs_os_shm_info(const char *name, struct shs_file_info *info) {
  struct path path = path_of(name);
  return shs_os_path_info(path.text, info);
}

int shs_os_shm_space(uint64_t *total, uint64_t *available) {
  struct statvfs found;
  if (statvfs(SHS_SHM_MOUNT, &found) != 0)
    return -errno;
  /* A tmpfs with no limit reports no blocks. */
  *total = found.f_blocks == 0 ? UINT64_MAX : (uint64_t)found.f_blocks * found.f_frsize;
  *available = found.f_blocks == 0 ? UINT64_MAX : (uint64_t)found.f_bavail * found.f_frsize;
  return 0;
}

int shs_os_shm_each(int (*visit)(const char *name, uint64_t inode, void *context), void *context) {
  if (SHS_FAULT("opendir"))
    return -EMFILE;
  DIR *directory = opendir(SHS_SHM_MOUNT);
  if (directory == NULL)
    return -errno;
  int status = 0;
  for (const struct dirent *entry; status >= 0 && (entry = readdir(directory)) != NULL;)
    if (entry->d_type == DT_REG || entry->d_type == DT_UNKNOWN)
      status = visit(entry->d_name, entry->d_ino, context);
  closedir(directory);
  return status < 0 ? status : 0;
}

int shs_os_shm_read(int fd, uint64_t offset, void *bytes, uint32_t length) {
  if (SHS_FAULT("pread"))
    return -EIO;
  ssize_t done = TEMP_FAILURE_RETRY(pread(fd, bytes, length, (off_t)offset));
  return done < 0 ? -errno : (int)done;
}

int shs_os_shm_write(int fd, uint64_t offset, const void *bytes, size_t length) {
  if (SHS_FAULT("pwrite"))
    return -EIO;
  /* The limit applies even within the file's present size. */
  if (!shs_os_file_may_reach(offset, length))
    return -EFBIG;
  for (size_t done = 0; done < length;) {
    ssize_t part = pwrite(fd, (const char *)bytes + done, length - done, (off_t)(offset + done));
    if (part < 0 && errno != EINTR)
      return -errno;
    done += part < 0 ? 0 : (size_t)part;
  }
  return 0;
}

int shs_os_shm_remap(int fd, void *address, size_t bytes) {
  if (SHS_FAULT("mmap"))
    return -ENOMEM;
  void *mapped = mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0);
  return mapped == MAP_FAILED ? -errno : 0;
}
