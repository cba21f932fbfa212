#include "os/replacement.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "os/linux/descriptor.h"
#include "os/linux/handle.h"
#include "os/probe.h"
#include "os/system.h"

#define MOST_LINKS 40
#define PROC_SUPER_MAGIC 0x9fa0

/* The state of a shs_os_replacement. */
struct __attribute__((may_alias)) new_file {
  int fd, directory;
  bool replaces;
  char name[256];
  char temporary[40]; /* empty while it has no name */
};
_Static_assert(sizeof(struct new_file) <= sizeof((struct shs_os_replacement){0}.opaque), "it fits");

static struct new_file *state_of(struct shs_os_replacement *replacement) {
  return (struct new_file *)replacement->opaque;
}

static int open_in(int directory, const char *path, int flags, mode_t mode) {
  if (SHS_FAULT("open"))
    return -EMFILE;
  return shs_os_lift((int)TEMP_FAILURE_RETRY(openat(directory, path, flags | O_CLOEXEC, mode)));
}

/* Moves the file to `path`, which is relative to its directory so far. It cuts `path` in two. */
static int enter(struct new_file *file, char *path) {
  char *slash = strrchr(path, '/');
  const char *name = slash != NULL ? slash + 1 : path;
  if (*name == '\0')
    return slash != NULL ? -EISDIR : -ENOENT;
  if (strlen(name) >= sizeof file->name)
    return -ENAMETOOLONG;
  memcpy(file->name, name, strlen(name) + 1);
  if (slash != NULL)
    slash[1] = '\0';
  int directory = open_in(file->directory, slash != NULL ? path : ".", O_PATH | O_DIRECTORY, 0);
  shs_os_close(file->directory);
  file->directory = directory;
  return directory < 0 ? directory : 0;
}

/* A link in /proc, where /dev/stdout leads, stands for an open file rather than for a path. */
static bool is_in_proc(int directory) {
  struct statfs found;
  return fstatfs(directory, &found) == 0 && found.f_type == PROC_SUPER_MAGIC;
}

/* Finds the directory and name that `path` leads to, and what is there now. */
static int locate(const char *path, struct new_file *file, struct stat *old) {
  char next[PATH_MAX];
  if (snprintf(next, sizeof next, "%s", path) >= PATH_MAX)
    return -ENAMETOOLONG;
  for (int links = 0; links < MOST_LINKS; links++) {
    int status = enter(file, next);
    if (status < 0)
      return status;
    file->replaces = fstatat(file->directory, file->name, old, AT_SYMLINK_NOFOLLOW) == 0;
    if (!file->replaces)
      return errno == ENOENT ? 0 : -errno;
    if (S_ISREG(old->st_mode))
      return faccessat(file->directory, file->name, W_OK, AT_EACCESS) == 0 ? 0 : -errno;
    if (!S_ISLNK(old->st_mode) || is_in_proc(file->directory))
      return -ESPIPE;
    /* The kernel refuses to follow a stranger's link in a directory such as /tmp, and so do we. */
    if (fstatat(file->directory, file->name, old, 0) != 0 && errno != ENOENT)
      return -errno;
    ssize_t length = readlinkat(file->directory, file->name, next, sizeof next - 1);
    if (length < 0)
      return -errno;
    next[length] = '\0';
  }
  return -ELOOP;
}

static void choose_temporary_name(struct new_file *file) {
  (void)snprintf(file->temporary, sizeof file->temporary, ".shstore-%016" PRIx64 ".tmp",
                 shs_os_random());
}

static int create(struct new_file *file, mode_t mode) {
  /* A file with no name can be given one only through /proc. */
  int fd = access(SHS_OWN_DESCRIPTORS, F_OK) != 0 || SHS_FAULT("O_TMPFILE")
               ? -EOPNOTSUPP
               : open_in(file->directory, ".", O_WRONLY | O_TMPFILE, mode);
  if (fd == -EOPNOTSUPP || fd == -EISDIR) {
    choose_temporary_name(file);
    fd = open_in(file->directory, file->temporary, O_WRONLY | O_CREAT | O_EXCL, mode);
  }
  file->fd = fd;
  return fd < 0 ? fd : 0;
}

/* As far as this process and the file system allow. The permissions that were meant for one group
 * are not given to another. */
static void inherit_access(int fd, const struct stat *old) {
  bool same_group =
      fchown(fd, old->st_uid, old->st_gid) == 0 || fchown(fd, (uid_t)-1, old->st_gid) == 0;
  mode_t others = old->st_mode & S_IRWXO;
  mode_t group = same_group ? old->st_mode & S_IRWXG : others << 3;
  (void)fchmod(fd, (old->st_mode & S_IRWXU) | group | others);
}

int shs_os_replacement_begin(const char *path, struct shs_os_replacement *replacement) {
  struct new_file *file = state_of(replacement);
  *file = (struct new_file){.fd = -1, .directory = AT_FDCWD};
  struct stat old;
  int status = locate(path, file, &old);
  if (status == 0)
    status = create(file, file->replaces ? 0600 : 0666);
  if (status < 0)
    shs_os_replacement_abort(replacement);
  else if (file->replaces)
    inherit_access(file->fd, &old);
  replacement->file = shs_handle_of(file->fd);
  return status;
}

static int link_as(const struct new_file *file, const char *name) {
  if (SHS_FAULT("linkat"))
    return -ENOSPC;
  char path[SHS_PROC_PATH_ROOM];
  shs_os_descriptor_path(file->fd, path);
  return linkat(AT_FDCWD, path, file->directory, name, AT_SYMLINK_FOLLOW) == 0 ? 0 : -errno;
}

static int sync_data(int fd) {
  if (SHS_FAULT("fdatasync"))
    return -EIO;
  return TEMP_FAILURE_RETRY(fdatasync(fd)) == 0 || errno == EINVAL ? 0 : -errno;
}

static int rename_into_place(struct new_file *file) {
  /* A network file system may report a failed write only now. */
  int status = close(file->fd) == 0 || errno == EINTR ? 0 : -errno;
  file->fd = -1;
  if (status < 0)
    return status;
  if (SHS_FAULT("rename"))
    return -EIO;
  if (renameat(file->directory, file->temporary, file->directory, file->name) != 0)
    return -errno;
  file->temporary[0] = '\0';
  return 0;
}

static int put_in_place(struct new_file *file) {
  /* Otherwise a power cut could lose the old contents as well as the new. */
  int status = file->replaces ? sync_data(file->fd) : 0;
  SHS_STEP("replacement.written");
  if (status == 0 && file->temporary[0] == '\0') {
    status = link_as(file, file->name);
    if (status != -EEXIST)
      return status;
    choose_temporary_name(file);
    status = link_as(file, file->temporary);
  }
  return status < 0 ? status : rename_into_place(file);
}

int shs_os_replacement_commit(struct shs_os_replacement *replacement) {
  int status = put_in_place(state_of(replacement));
  shs_os_replacement_abort(replacement);
  return status;
}

void shs_os_replacement_abort(struct shs_os_replacement *replacement) {
  const struct new_file *file = state_of(replacement);
  if (file->temporary[0] != '\0')
    unlinkat(file->directory, file->temporary, 0);
  shs_os_close(file->fd);
  shs_os_close(file->directory);
}
