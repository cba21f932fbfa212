#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "native.h"

/* shstore.load takes a stream's word for so many bytes, where it checks a file's length first. */
#define LARGEST_BUFFERED (16 << 20)

bool is_within_file_limit(uint64_t bytes) {
  struct rlimit limit;
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur;
}

int write_all(int fd, const void *from, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    ssize_t count = TEMP_FAILURE_RETRY(write(fd, (const char *)from + done, bytes - done));
    if (count <= 0)
      return count < 0 ? errno : EIO;
    done += (size_t)count;
  }
  return 0;
}

/* Sockets rather than a pipe: shutdown ends them even if a forked child has a copy. */
static void *run_pump(void *argument) {
  struct relay *relay = argument;
  relay->pump(relay, relay->fd);
  shutdown(relay->fd, SHUT_RDWR);
  return NULL;
}

/* The thread blocks every signal. So it takes none of the host's, and the SIGPIPE that
 * one of its writes may raise ends with it. */
static int start(struct relay *relay, pthread_t *thread) {
  sigset_t all, callers;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &callers);
  int error = pthread_create(thread, NULL, run_pump, relay);
  pthread_sigmask(SIG_SETMASK, &callers, NULL);
  return error;
}

static int call_with(lua_State *L, int fd) {
  lua_pushinteger(L, fd);
  return lua_pcall(L, 1, 3, 0);
}

static int run_buffered(lua_State *L, struct relay *relay, bool *raised) {
  int fd = memfd_create("shstore.data", MFD_CLOEXEC);
  if (fd < 0)
    return errno;
  if (!relay->pump_writes)
    *raised = call_with(L, fd) != 0;
  lseek(fd, 0, SEEK_SET);
  if (!*raised)
    relay->pump(relay, fd);
  lseek(fd, 0, SEEK_SET);
  if (relay->pump_writes)
    *raised = call_with(L, fd) != 0;
  close(fd);
  return 0;
}

static int run_connected(lua_State *L, struct relay *relay, bool *raised) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    return errno;
  relay->fd = ends[0];
  pthread_t thread;
  int error = start(relay, &thread);
  if (error == 0) {
    relay->cancelled = *raised = call_with(L, ends[1]) != 0;
    shutdown(ends[1], SHUT_RDWR);
    pthread_join(thread, NULL);
  }
  close(ends[0]);
  close(ends[1]);
  return error;
}

int relay_run(lua_State *L, struct relay *relay) {
  bool raised = false;
  bool buffered = relay->bytes <= LARGEST_BUFFERED && is_within_file_limit(relay->bytes);
  int error = (buffered ? run_buffered : run_connected)(L, relay, &raised);
  return raised ? lua_error(L) : error;
}
