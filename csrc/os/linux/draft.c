#include "os/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "os/probe.h"
#include "os/system.h"

#define MOST_LINKS 40

static int open_in(int directory, const char *path, int flags, mode_t mode) {
  if (SHS_FAULT("open"))
    return -EMFILE;
  return shs_os_lift((int)TEMP_FAILURE_RETRY(openat(directory, path, flags | O_CLOEXEC, mode)));
}

/* Moves the draft to `path`, which is relative to its directory so far. It cuts `path` in two. */
static int enter(struct shs_draft *draft, char *path) {
  char *slash = strrchr(path, '/');
  const char *name = slash != NULL ? slash + 1 : path;
  if (*name == '\0')
    return slash != NULL ? -EISDIR : -ENOENT;
  if (strlen(name) >= sizeof draft->name)
    return -ENAMETOOLONG;
  memcpy(draft->name, name, strlen(name) + 1);
  if (slash != NULL)
    slash[1] = '\0';
  int directory = open_in(draft->directory, slash != NULL ? path : ".", O_PATH | O_DIRECTORY, 0);
  shs_os_close(draft->directory);
  draft->directory = directory;
  return directory < 0 ? directory : 0;
}

/* A link in /proc, where /dev/stdout leads, stands for an open file rather than for a path. */
static bool is_in_proc(int directory) {
  struct statfs found;
  return fstatfs(directory, &found) == 0 && found.f_type == PROC_SUPER_MAGIC;
}

/* Finds the directory and name that `path` leads to, and what is there now. */
static int locate(const char *path, struct shs_draft *draft, struct stat *old) {
  char next[PATH_MAX];
  if (snprintf(next, sizeof next, "%s", path) >= PATH_MAX)
    return -ENAMETOOLONG;
  for (int links = 0; links < MOST_LINKS; links++) {
    int status = enter(draft, next);
    if (status < 0)
      return status;
    draft->replaces = fstatat(draft->directory, draft->name, old, AT_SYMLINK_NOFOLLOW) == 0;
    if (!draft->replaces)
      return errno == ENOENT ? 0 : -errno;
    if (S_ISREG(old->st_mode))
      return faccessat(draft->directory, draft->name, W_OK, AT_EACCESS) == 0 ? 0 : -errno;
    if (!S_ISLNK(old->st_mode) || is_in_proc(draft->directory))
      return -ESPIPE;
    /* The kernel refuses to follow a stranger's link in a directory such as /tmp, and so do we. */
    if (fstatat(draft->directory, draft->name, old, 0) != 0 && errno != ENOENT)
      return -errno;
    ssize_t length = readlinkat(draft->directory, draft->name, next, sizeof next - 1);
    if (length < 0)
      return -errno;
    next[length] = '\0';
  }
  return -ELOOP;
}

static void choose_temporary_name(struct shs_draft *draft) {
  (void)snprintf(draft->temporary, sizeof draft->temporary, ".shstore-%016" PRIx64 ".tmp",
                 shs_os_random());
}

static int create(struct shs_draft *draft, mode_t mode) {
  /* A file with no name can be given one only through /proc. */
  int fd = access(SHS_OWN_DESCRIPTORS, F_OK) != 0 || SHS_FAULT("O_TMPFILE")
               ? -EOPNOTSUPP
               : open_in(draft->directory, ".", O_WRONLY | O_TMPFILE, mode);
  if (fd == -EOPNOTSUPP || fd == -EISDIR) {
    choose_temporary_name(draft);
    fd = open_in(draft->directory, draft->temporary, O_WRONLY | O_CREAT | O_EXCL, mode);
  }
  draft->fd = fd;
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

int shs_os_draft_begin(const char *path, struct shs_draft *draft) {
  *draft = (struct shs_draft){.fd = -1, .directory = AT_FDCWD};
  struct stat old;
  int status = locate(path, draft, &old);
  if (status == 0)
    status = create(draft, draft->replaces ? 0600 : 0666);
  if (status < 0)
    shs_os_draft_discard(draft);
  else if (draft->replaces)
    inherit_access(draft->fd, &old);
  return status;
}

static int link_as(const struct shs_draft *draft, const char *name) {
  if (SHS_FAULT("linkat"))
    return -ENOSPC;
  char path[SHS_PROC_PATH_ROOM];
  shs_os_descriptor_path(draft->fd, path);
  return linkat(AT_FDCWD, path, draft->directory, name, AT_SYMLINK_FOLLOW) == 0 ? 0 : -errno;
}

static int sync_data(int fd) {
  if (SHS_FAULT("fdatasync"))
    return -EIO;
  return TEMP_FAILURE_RETRY(fdatasync(fd)) == 0 || errno == EINVAL ? 0 : -errno;
}

static int rename_into_place(struct shs_draft *draft) {
  /* A network file system may report a failed write only now. */
  int status = close(draft->fd) == 0 || errno == EINTR ? 0 : -errno;
  draft->fd = -1;
  if (status < 0)
    return status;
  if (SHS_FAULT("rename"))
    return -EIO;
  if (renameat(draft->directory, draft->temporary, draft->directory, draft->name) != 0)
    return -errno;
  draft->temporary[0] = '\0';
  return 0;
}

static int put_in_place(struct shs_draft *draft) {
  /* Otherwise a power cut could lose the old contents as well as the new. */
  int status = draft->replaces ? sync_data(draft->fd) : 0;
  SHS_STEP("draft.written");
  if (status == 0 && draft->temporary[0] == '\0') {
    status = link_as(draft, draft->name);
    if (status != -EEXIST)
      return status;
    choose_temporary_name(draft);
    status = link_as(draft, draft->temporary);
  }
  return status < 0 ? status : rename_into_place(draft);
}

int shs_os_draft_publish(struct shs_draft *draft) {
  int status = put_in_place(draft);
  shs_os_draft_discard(draft);
  return status;
}

void shs_os_draft_discard(struct shs_draft *draft) {
  if (draft->temporary[0] != '\0')
    unlinkat(draft->directory, draft->temporary, 0);
  shs_os_close(draft->fd);
  shs_os_close(draft->directory);
}
