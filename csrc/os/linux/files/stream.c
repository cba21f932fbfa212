#include "os/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio_ext.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/linux/descriptor.h"
#include "os/linux/handle.h"
#include "os/probe.h"

/* Bounds the delay when a signal comes just before a wait, and so cannot interrupt it. */
#define WAIT_MILLISECONDS 200

int shs_os_stream_open(const char *path, bool writing, struct shs_os_handle *stream) {
  if (SHS_FAULT("open"))
    return -EMFILE;
  int flags = (writing ? O_WRONLY | O_TRUNC : O_RDONLY) | O_NONBLOCK | O_CLOEXEC | O_NOCTTY;
  int fd = shs_os_lift(open(path, flags));
  struct stat found;
  bool lacks_reader = fd == -ENXIO && stat(path, &found) == 0 && S_ISFIFO(found.st_mode);
  return shs_adopt_fd(lacks_reader ? -EAGAIN : fd, stream);
}

int shs_os_stream_check(struct shs_os_handle stream, bool writing) {
  int fd = shs_fd_of(stream), flags = fcntl(fd, F_GETFL);
  if (flags < 0 || (flags & (O_WRONLY | O_RDWR)) == (writing ? O_RDONLY : O_WRONLY))
    return -EBADF;
  struct shs_file_info info;
  int status = shs_os_file_info(fd, &info);
  return status < 0 ? status : info.regular;
}

int64_t shs_os_stream_remaining(struct shs_os_handle stream) {
  struct shs_file_info info;
  int fd = shs_fd_of(stream);
  off_t position = lseek(fd, 0, SEEK_CUR);
  /* The files of /proc have contents, but a size of 0. */
  if (position < 0 || shs_os_file_info(fd, &info) < 0 || !info.regular || info.size == 0)
    return -1;
  return info.size > (uint64_t)position ? (int64_t)info.size - position : 0;
}

bool shs_os_errors_go_to_terminal(void) {
  return isatty(STDERR_FILENO) == 1;
}

int shs_os_stream_wait(struct shs_os_handle stream, bool writing) {
  if (SHS_FAULT("poll"))
    return -ENOMEM;
  struct pollfd entry = {.fd = shs_fd_of(stream), .events = writing ? POLLOUT : POLLIN};
  int ready = poll(&entry, 1, WAIT_MILLISECONDS);
  return ready < 0 ? -errno : ready == 0 ? -EAGAIN : 0;
}

int64_t shs_os_stream_read(struct shs_os_handle stream, void *to, size_t bytes) {
  if (SHS_FAULT("read"))
    return -EIO;
  ssize_t moved = read(shs_fd_of(stream), to, bytes);
  return moved < 0 ? -errno : moved;
}

/* A write can raise SIGPIPE or SIGXFSZ, and either ends the process. They are sent to the writing
 * thread, so it blocks them meanwhile and takes back any that it caused. */
struct silence {
  sigset_t old_mask, ours;
};

static void begin_silence(struct silence *silence) {
  static const int signals[] = {SIGPIPE, SIGXFSZ};
  sigset_t pending;
  sigemptyset(&silence->ours);
  for (size_t i = 0; i < 2; i++)
    sigaddset(&silence->ours, signals[i]);
  pthread_sigmask(SIG_BLOCK, &silence->ours, &silence->old_mask);
  for (size_t i = 0; i < 2; i++) {
    if (sigismember(&silence->old_mask, signals[i]) && sigpending(&pending) == 0 &&
        sigismember(&pending, signals[i]))
      sigdelset(&silence->ours, signals[i]);
  }
}

/* A pipe whose reader leaves in mid-write gives both a short count and the signal. */
static void end_silence(const struct silence *silence, bool fell_short) {
  if (fell_short)
    sigtimedwait(&silence->ours, NULL, &(struct timespec){0});
  pthread_sigmask(SIG_SETMASK, &silence->old_mask, NULL);
}

int64_t shs_os_stream_write(struct shs_os_handle stream, const void *from, size_t bytes) {
  if (SHS_FAULT("write"))
    return -ENOSPC;
  struct silence silence;
  begin_silence(&silence);
  ssize_t moved = write(shs_fd_of(stream), from, bytes);
  int64_t result = moved < 0 ? -errno : moved;
  end_silence(&silence, result != (int64_t)bytes);
  return result;
}

int shs_os_stdio_descriptor(FILE *file) {
  return fileno(file);
}

static size_t buffered_input(FILE *file) {
#ifdef __GLIBC__
  /* Part of the ABI, since getc_unlocked is a macro over these two. */
  return __freading(file) ? (size_t)(file->_IO_read_end - file->_IO_read_ptr) : 0;
#else
  return __freadahead(file);
#endif
}

size_t shs_os_stdio_take(FILE *file, void *to, size_t bytes) {
  size_t buffered = buffered_input(file);
  return buffered == 0 ? 0 : fread(to, 1, bytes < buffered ? bytes : buffered, file);
}

int shs_os_stdio_settle(FILE *file, bool writing) {
  (void)writing;
  if (SHS_FAULT("fflush"))
    return -ENOSPC;
  struct silence silence;
  begin_silence(&silence);
  /* What was buffered is lost by a failed flush, so there is no trying again. */
  int status = fflush(file) == 0 ? 0 : errno == EINTR || errno == EAGAIN ? -EIO : -errno;
  end_silence(&silence, status < 0);
  return status;
}
