#include "os/linux/inherited.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/linux/descriptor.h"
#include "os/linux/handle.h"
#include "os/probe.h"
#include "os/system.h"

/* The flags that say how a file is used, and not how it was found or made. */
#define LASTING_FLAGS (O_ACCMODE | O_APPEND | O_NONBLOCK | O_DIRECT | O_SYNC | O_NOATIME)

/* False if it stays shared, as when this process may no longer open the file. */
static bool reopen_in_place(int fd) {
  char path[SHS_PROC_PATH_ROOM];
  shs_os_descriptor_path(fd, path);
  off_t position = lseek(fd, 0, SEEK_CUR);
  int own = position < 0 ? -1 : open(path, (fcntl(fd, F_GETFL) & LASTING_FLAGS) | O_CLOEXEC);
  bool is_done = own >= 0 && lseek(own, position, SEEK_SET) == position &&
                 dup3(own, fd, (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0) == fd;
  shs_os_close(own);
  return is_done;
}

static bool needs_own_position(int fd, const struct stat *found) {
  if (!S_ISREG(found->st_mode) && !S_ISDIR(found->st_mode) && !S_ISBLK(found->st_mode))
    return false;
  /* The library's anonymous files are only mapped, and may carry locks that are meant to pass on.
   */
  int seals = fcntl(fd, F_GET_SEALS), flags = fcntl(fd, F_GETFL);
  if ((flags & O_ACCMODE) == O_RDONLY)
    return true;
  if (seals > 0 && (seals & F_SEAL_SHRINK) != 0)
    return false;
  return (flags & O_APPEND) != 0 ||
         ((flags & O_ACCMODE) == O_RDWR && lseek(fd, 0, SEEK_CUR) < found->st_size);
}

static int add_file(struct shs_os_own_files *files, int fd) {
  if (files->count == files->capacity) {
    size_t capacity = files->capacity * 2 + 8;
    int *fds = shs_os_realloc(files->fds, capacity * sizeof *fds);
    if (fds == NULL)
      return -ENOMEM;
    files->fds = fds;
    files->capacity = capacity;
  }
  files->fds[files->count++] = fd;
  return 0;
}

static int part_with(int fd, int dead, struct shs_os_own_files *files) {
  struct stat found;
  if (fstat(fd, &found) != 0)
    return 0;
  if (S_ISFIFO(found.st_mode) || S_ISSOCK(found.st_mode))
    dup3(dead, fd, O_CLOEXEC);
  else if (needs_own_position(fd, &found) && reopen_in_place(fd))
    return add_file(files, fd);
  return 0;
}

static bool is_among(int fd, const struct shs_os_handle *handles, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (shs_fd_of(handles[i]) == fd)
      return true;
  return false;
}

/* The next descriptor above 2 in a listing of them, apart from the listing's own; or -1. */
static int next_descriptor(DIR *listing) {
  for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
    int fd = (int)strtol(entry->d_name, NULL, 10);
    if (fd > 2 && fd != dirfd(listing))
      return fd;
  }
  return -1;
}

int shs_os_part_from_parent(const struct shs_os_handle *kept, size_t count,
                            struct shs_os_handle link, struct shs_os_own_files *files) {
  if (SHS_FAULT("opendir"))
    return -EMFILE;
  DIR *listing = opendir(SHS_OWN_DESCRIPTORS);
  if (listing == NULL)
    return shs_os_proc_failure(-errno);
  int dead = shs_os_lift(open("/", O_PATH | O_CLOEXEC)), status = dead < 0 ? dead : 0;
  for (int fd; status == 0 && (fd = next_descriptor(listing)) >= 0;)
    if (fd != shs_fd_of(link) && !is_among(fd, kept, count))
      status = part_with(fd, dead, files);
  closedir(listing);
  shs_os_close(dead);
  return status;
}

void shs_os_reopen_own_files(const struct shs_os_own_files *files) {
  for (size_t i = 0; i < files->count; i++)
    reopen_in_place(files->fds[i]);
}

void shs_os_close_inherited(void) {
  DIR *listing = opendir(SHS_OWN_DESCRIPTORS);
  if (listing == NULL) {
    for (uint64_t fd = shs_os_descriptor_limit(); fd > 3; fd--)
      close((int)fd - 1);
    return;
  }
  for (int fd; (fd = next_descriptor(listing)) >= 0;)
    close(fd);
  closedir(listing);
}
