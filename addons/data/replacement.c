#include "replacement.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOST_LINKS 40

/* Writes the path of `name` in the folder of `path`, which may be the same memory as `to`. */
static int beside(char to[static PATH_MAX], const char *path, const char *name) {
  const char *slash = strrchr(path, '/');
  size_t folder = slash == NULL || name[0] == '/' ? 0 : (size_t)(slash - path) + 1;
  if (folder + strlen(name) >= PATH_MAX)
    return ENAMETOOLONG;
  memmove(to, path, folder);
  memcpy(to + folder, name, strlen(name) + 1);
  return 0;
}

/* So that a link stays one, and what it leads to is replaced or made. */
static int follow_links(char path[static PATH_MAX]) {
  for (int links = 0; links < MOST_LINKS; links++) {
    char next[PATH_MAX] = "";
    if (readlink(path, next, sizeof next - 1) < 0)
      return 0;
    int error = beside(path, path, next);
    if (error != 0)
      return error;
  }
  return ELOOP;
}

static int choose_temporary_name(struct replacement *file) {
  uint64_t number;
  char name[sizeof ".shstore-0123456789abcdef.tmp"];
  if (getrandom(&number, sizeof number, 0) < 0)
    return errno;
  (void)snprintf(name, sizeof name, ".shstore-%016" PRIx64 ".tmp", number);
  return beside(file->temporary, file->target, name);
}

/* A file with no name vanishes if the process is killed. It needs /proc to be given one later, and
 * NFS has no such files. */
static int create(lua_State *L, struct replacement *file, mode_t mode) {
  char folder[PATH_MAX];
  int error = beside(folder, file->target, "."), fd = -EOPNOTSUPP;
  if (error == 0 && access("/proc/self/fd", F_OK) == 0)
    fd = open_file(L, folder, O_WRONLY | O_TMPFILE, mode);
  if (error == 0 && fd == -EOPNOTSUPP && (error = choose_temporary_name(file)) == 0)
    fd = open_file(L, file->temporary, O_WRONLY | O_CREAT | O_EXCL, mode);
  file->fd = fd < 0 ? 0 : fd;
  return error == 0 && fd < 0 ? -fd : error;
}

/* Rights that were meant for the old file's group are not given to another. */
static void copy_access(int fd, const struct stat *old) {
  mode_t mode = old->st_mode & ACCESSPERMS;
  if (fchown(fd, old->st_uid, old->st_gid) != 0 && fchown(fd, (uid_t)-1, old->st_gid) != 0)
    mode &= ~(mode_t)S_IRWXG;
  (void)fchmod(fd, mode);
}

int replacement_begin(lua_State *L, struct replacement *file, const char *path) {
  struct stat old;
  file->replaces = stat(path, &old) == 0;
  if (!file->replaces && errno != ENOENT)
    return errno;
  if (file->replaces && !S_ISREG(old.st_mode))
    return S_ISDIR(old.st_mode) ? EISDIR : ENODEV;
  if (file->replaces && faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0)
    return errno;
  int error = beside(file->target, "", path);
  if (error == 0)
    error = follow_links(file->target);
  if (error == 0)
    error = create(L, file, file->replaces ? 0600 : 0666);
  if (error == 0 && file->replaces)
    copy_access(file->fd, &old);
  return error;
}

static int give_name(struct replacement *file) {
  char own[sizeof "/proc/self/fd/-2147483648"];
  (void)snprintf(own, sizeof own, "/proc/self/fd/%d", file->fd);
  int error = choose_temporary_name(file);
  if (error == 0 && linkat(AT_FDCWD, own, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) != 0)
    return errno;
  return error;
}

int replacement_commit(struct replacement *file) {
  /* The old contents go only once the new ones would survive a power cut. */
  if (file->replaces && fdatasync(file->fd) != 0 && errno != EINVAL)
    return errno;
  int error = file->temporary[0] == '\0' ? give_name(file) : 0;
  /* On NFS, a write that failed may show only here. */
  if (close(file->fd) != 0 && error == 0)
    error = errno;
  file->fd = 0;
  if (error != 0 || rename(file->temporary, file->target) != 0)
    return error != 0 ? error : errno;
  file->temporary[0] = '\0';
  return 0;
}

void replacement_end(struct replacement *file) {
  if (file->fd != 0)
    close(file->fd);
  if (file->temporary[0] != '\0')
    unlink(file->temporary);
  file->fd = 0;
  file->temporary[0] = '\0';
}
