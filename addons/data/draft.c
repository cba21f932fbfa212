#include "draft.h"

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

static int choose_temporary_name(struct draft *draft) {
  uint64_t number;
  char name[sizeof ".shstore-0123456789abcdef.tmp"];
  if (getrandom(&number, sizeof number, 0) < 0)
    return errno;
  (void)snprintf(name, sizeof name, ".shstore-%016" PRIx64 ".tmp", number);
  return beside(draft->temporary, draft->target, name);
}

/* A file with no name vanishes if the process is killed. It needs /proc to be given one later, and
 * NFS has no such files. */
static int create(lua_State *L, struct draft *draft, mode_t mode) {
  char folder[PATH_MAX];
  int error = beside(folder, draft->target, "."), fd = -EOPNOTSUPP;
  if (error == 0 && access("/proc/self/fd", F_OK) == 0)
    fd = open_file(L, folder, O_WRONLY | O_TMPFILE, mode);
  if (error == 0 && fd == -EOPNOTSUPP && (error = choose_temporary_name(draft)) == 0)
    fd = open_file(L, draft->temporary, O_WRONLY | O_CREAT | O_EXCL, mode);
  draft->fd = fd < 0 ? 0 : fd;
  return error == 0 && fd < 0 ? -fd : error;
}

/* Rights that were meant for the old file's group are not given to another. */
static void copy_access(int fd, const struct stat *old) {
  mode_t mode = old->st_mode & ACCESSPERMS;
  if (fchown(fd, old->st_uid, old->st_gid) != 0 && fchown(fd, (uid_t)-1, old->st_gid) != 0)
    mode &= ~(mode_t)S_IRWXG;
  (void)fchmod(fd, mode);
}

int draft_begin(lua_State *L, struct draft *draft, const char *path) {
  struct stat old;
  draft->replaces = stat(path, &old) == 0;
  if (!draft->replaces && errno != ENOENT)
    return errno;
  if (draft->replaces && !S_ISREG(old.st_mode))
    return S_ISDIR(old.st_mode) ? EISDIR : ENODEV;
  if (draft->replaces && faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0)
    return errno;
  int error = beside(draft->target, "", path);
  if (error == 0)
    error = follow_links(draft->target);
  if (error == 0)
    error = create(L, draft, draft->replaces ? 0600 : 0666);
  if (error == 0 && draft->replaces)
    copy_access(draft->fd, &old);
  return error;
}

static int give_name(struct draft *draft) {
  char own[sizeof "/proc/self/fd/-2147483648"];
  (void)snprintf(own, sizeof own, "/proc/self/fd/%d", draft->fd);
  int error = choose_temporary_name(draft);
  if (error == 0 && linkat(AT_FDCWD, own, AT_FDCWD, draft->temporary, AT_SYMLINK_FOLLOW) != 0)
    return errno;
  return error;
}

int draft_publish(struct draft *draft) {
  /* The old contents go only once the new ones would survive a power cut. */
  if (draft->replaces && fdatasync(draft->fd) != 0 && errno != EINVAL)
    return errno;
  int error = draft->temporary[0] == '\0' ? give_name(draft) : 0;
  /* On NFS, a write that failed may show only here. */
  if (close(draft->fd) != 0 && error == 0)
    error = errno;
  draft->fd = 0;
  if (error != 0 || rename(draft->temporary, draft->target) != 0)
    return error != 0 ? error : errno;
  draft->temporary[0] = '\0';
  return 0;
}

void draft_discard(struct draft *draft) {
  if (draft->fd != 0)
    close(draft->fd);
  if (draft->temporary[0] != '\0')
    unlink(draft->temporary);
  draft->fd = 0;
  draft->temporary[0] = '\0';
}
