#include "os/linux/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/linux/descriptor.h"
#include "os/linux/inherited.h"
#include "os/linux/process.h"
#include "os/probe.h"
#include "os/system.h"

#define STACK_BYTES ((size_t)256 << 10)

#ifdef __GLIBC__
/* ThreadSanitizer takes any clone() for a fork, and so forgets this thread in the memory that the
 * child borrows. It does not watch the function's other name. */
extern __typeof__(clone) unwatched_clone __asm__("__clone");
#else
#define unwatched_clone clone
#endif

struct launch {
  char *const *arguments;
  posix_spawn_file_actions_t streams;
  posix_spawnattr_t attributes;
};

bool shs_os_is_program(const char *path) {
  struct stat found;
  return stat(path, &found) == 0 && S_ISREG(found.st_mode) && access(path, X_OK) == 0;
}

/* The go-between's whole life. Its exit status is the errno. */
static int spawn_and_leave(void *context) {
  const struct launch *launch = context;
  pid_t pid;
  return posix_spawn(&pid, launch->arguments[0], &launch->streams, &launch->attributes,
                     launch->arguments, environ);
}

/* A child made with no exit signal is invisible to the host's handler and to its wait(), but only
 * until it calls exec. So that child spawns the program and ends, which leaves the program an
 * orphan. It borrows this thread's memory, where no handler of the host's may run. */
static int run_go_between(struct launch *launch, char *stack) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pid_t pid = unwatched_clone(spawn_and_leave, stack + STACK_BYTES, CLONE_VM | CLONE_VFORK, launch);
  /* Emulators know only the usual kind of child. */
  if (pid < 0 && errno == EINVAL)
    pid = unwatched_clone(spawn_and_leave, stack + STACK_BYTES, CLONE_VM | CLONE_VFORK | SIGCHLD,
                          launch);
  int status = pid < 0 ? -errno : 0, ending = 0;
  if (pid > 0 && shs_os_await_child(pid, &ending, __WALL) == pid && WIFEXITED(ending))
    status = -WEXITSTATUS(ending);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return status;
}

static int describe_start(struct launch *launch, int output) {
  sigset_t all, none;
  sigfillset(&all);
  sigemptyset(&none);
  posix_spawnattr_setsigdefault(&launch->attributes, &all);
  posix_spawnattr_setsigmask(&launch->attributes, &none);
  posix_spawnattr_setflags(&launch->attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
  int error = posix_spawn_file_actions_adddup2(&launch->streams, output, STDOUT_FILENO);
  if (error == 0)
    error = posix_spawn_file_actions_addopen(&launch->streams, 0, "/dev/null", O_RDWR, 0);
  if (error == 0)
    error = posix_spawn_file_actions_adddup2(&launch->streams, 0, STDERR_FILENO);
  return -error;
}

static int launch_with_output(const char *const arguments[], int output) {
  struct launch launch = {.arguments = (char *const *)arguments};
  posix_spawn_file_actions_init(&launch.streams);
  posix_spawnattr_init(&launch.attributes);
  char *stack = shs_os_alloc(STACK_BYTES);
  int status = stack == NULL ? -ENOMEM : describe_start(&launch, output);
  if (status == 0)
    status = SHS_FAULT("clone") ? -EAGAIN : run_go_between(&launch, stack);
  shs_os_free(stack);
  posix_spawnattr_destroy(&launch.attributes);
  posix_spawn_file_actions_destroy(&launch.streams);
  return status;
}

int shs_os_daemon_start(const char *const arguments[]) {
  int ends[2];
  int status = shs_os_socket_pair(SOCK_STREAM, ends);
  if (status < 0)
    return status;
  status = launch_with_output(arguments, ends[1]);
  shs_os_close(ends[1]);
  if (status == 0)
    return ends[0];
  shs_os_close(ends[0]);
  return status;
}

void shs_os_daemon_settle(const char *title) {
  struct rlimit limit;
  shs_os_close_inherited();
  prctl(PR_SET_NAME, title);
  umask(077);
  (void)signal(SIGPIPE, SIG_IGN);
  (void)signal(SIGXFSZ, SIG_IGN);
  (void)!chdir("/");
  if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

void shs_os_daemon_fall_silent(void) {
  /* The reader may be dead by now, which is no failure of this program. */
  (void)fflush(stdout);
  clearerr(stdout);
  int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
  if (nowhere < 0 || dup2(nowhere, STDOUT_FILENO) < 0)
    close(STDOUT_FILENO);
  shs_os_close(nowhere);
}
