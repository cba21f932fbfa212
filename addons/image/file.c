#include "file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* The functions that have a descriptor open return an errno, so that their callers can close it. */

static int check_regular(const struct stat *status) {
  return S_ISREG(status->st_mode) ? 0 : S_ISDIR(status->st_mode) ? EISDIR : ENODEV;
}

static void check(struct context *context, int error) {
  if (error == ENODEV)
    context_fail(context, error, "it is not a regular file");
  if (error != 0)
    context_fail_system(context, error);
}

static int read_open(struct context *context, int fd, size_t most, size_t start,
                     struct file_contents *file) {
  struct stat status;
  int error = fstat(fd, &status) < 0 ? errno : check_regular(&status);
  if (error != 0)
    return error;
  file->whole = (uint64_t)status.st_size <= most;
  size_t wanted = file->whole ? (size_t)status.st_size : start;
  file->bytes = context_try_allocate(context, wanted);
  if (file->bytes == NULL)
    return ENOMEM;
  while (file->size < wanted) {
    ssize_t count = read(fd, file->bytes + file->size, wanted - file->size);
    if (count > 0)
      file->size += (size_t)count;
    else if (count == 0 || errno != EINTR)
      return count == 0 ? 0 : errno;
  }
  return 0;
}

struct file_contents file_read(struct context *context, const char *path, size_t most,
                               size_t start) {
  /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
  int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (fd < 0)
    context_fail_system(context, errno);
  struct file_contents file = {0};
  int error = read_open(context, fd, most, start, &file);
  close(fd);
  check(context, error);
  return file;
}

static int write_open(int fd, const char *bytes, size_t size, const struct stat *old) {
  /* Writing past the limit would raise SIGXFSZ. */
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
    return EFBIG;
  for (size_t done = 0; done < size;) {
    ssize_t count = write(fd, bytes + done, size - done);
    if (count >= 0)
      done += (size_t)count;
    else if (errno != EINTR)
      return errno;
  }
  return old != NULL && (fchmod(fd, old->st_mode & 0777) < 0 || fsync(fd) < 0) ? errno : 0;
}

/* Makes a new hidden file in the directory of `path`. */
static int create_beside(struct context *context, const char *path, char name[PATH_MAX]) {
  const char *slash = strrchr(path, '/');
  int directory = slash != NULL ? (int)(slash + 1 - path) : 0;
  for (unsigned attempt = 0;; attempt++) {
    if (snprintf(name, PATH_MAX, "%.*s.shstore-%d-%u.tmp", directory, path, getpid(), attempt) >=
        PATH_MAX)
      context_fail_system(context, ENAMETOOLONG);
    int fd = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd >= 0)
      return fd;
    if (errno != EEXIST)
      context_fail_system(context, errno);
  }
}

void file_replace(struct context *context, const char *path, const void *bytes, size_t size) {
  char target[PATH_MAX], temporary[PATH_MAX];
  struct stat old;
  bool exists = stat(path, &old) == 0;
  if (exists) {
    check(context, check_regular(&old));
    if (access(path, W_OK) < 0 || realpath(path, target) == NULL)
      context_fail_system(context, errno);
    path = target;
  }
  int fd = create_beside(context, path, temporary);
  int error = write_open(fd, bytes, size, exists ? &old : NULL);
  if (close(fd) < 0 && error == 0)
    error = errno;
  if (error == 0 && rename(temporary, path) < 0)
    error = errno;
  if (error != 0)
    unlink(temporary);
  check(context, error);
}
