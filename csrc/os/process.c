#include "os/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/memory.h"
#include "os/probe.h"
#include "os/system.h"

/* P_PIDFD, which older C libraries do not name. */
#define BY_DESCRIPTOR ((idtype_t)3)
/* How often the parent is looked for, when no descriptor tells of its end. */
#define PARENT_CHECK_INTERVAL (500 * SHS_MILLISECOND)

static int open_process(int32_t pid) {
  int fd = SHS_FAULT("pidfd_open") ? -1 : shs_os_lift((int)syscall(SYS_pidfd_open, pid, 0));
  return fd < 0 ? -1 : fd;
}

int shs_os_child_fork(struct shs_os_child *child) {
  if (SHS_FAULT("fork"))
    return -EAGAIN;
  sigset_t all, before;
  sigfillset(&all);
  /* Otherwise buffered output would be written once by each process. */
  (void)fflush(NULL);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pid_t pid = fork();
  int status = pid < 0 ? -errno : 0;
  if (pid >= 0)
    *child = (struct shs_os_child){pid, pid > 0 ? open_process(pid) : -1};
  if (pid != 0)
    pthread_sigmask(SIG_SETMASK, &before, NULL);
  return status;
}

int shs_os_child_spawn(struct shs_os_child *child, const char *const arguments[], const int *fds,
                       size_t count) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  sigset_t all;
  sigfillset(&all);
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  int error = SHS_FAULT("posix_spawn") ? EAGAIN : 0;
  for (size_t i = 0; i < count && error == 0; i++)
    error = posix_spawn_file_actions_adddup2(&actions, fds[i], fds[i]);
  pid_t pid = 0;
  if (error == 0)
    error =
        posix_spawnp(&pid, arguments[0], &actions, &attributes, (char *const *)arguments, environ);
  if (error == 0)
    *child = (struct shs_os_child){pid, open_process(pid)};
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return -error;
}

/* False while it runs. A child that the host reaped, or let the kernel reap, has ended too. */
static bool wait_for(const struct shs_os_child *child, int options) {
  siginfo_t info = {0};
  int failed = -1;
  if (child->fd >= 0)
    failed = (int)TEMP_FAILURE_RETRY(waitid(BY_DESCRIPTOR, (id_t)child->fd, &info, options));
  if (child->fd < 0 || (failed && errno == EINVAL))
    failed = (int)TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)child->pid, &info, options));
  return failed || info.si_pid != 0;
}

bool shs_os_child_has_ended(const struct shs_os_child *child) {
  return wait_for(child, WEXITED | WNOHANG | WNOWAIT);
}

void shs_os_child_reap(struct shs_os_child *child) {
  if (child->fd >= 0)
    syscall(SYS_pidfd_send_signal, child->fd, SIGCONT, NULL, 0);
  wait_for(child, WEXITED);
  shs_os_close(child->fd);
  *child = (struct shs_os_child){0, -1};
}

void shs_os_program_path(char *path, size_t room) {
  ssize_t length = readlink("/proc/self/exe", path, room);
  path[length > 0 && (size_t)length < room ? length : 0] = '\0';
}

void shs_os_set_title(const char *title) {
  prctl(PR_SET_NAME, title);
}

void shs_os_leave(int status) {
  (void)fflush(NULL);
  _exit(status);
}

void shs_os_flush_output(void) {
  if (__fpending(stdout) > 0)
    (void)fflush(stdout);
}

static bool must_go(int fd, const int *kept, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (kept[i] == fd)
      return false;
  struct stat found;
  return fd > 2 && fstat(fd, &found) == 0 && (S_ISFIFO(found.st_mode) || S_ISSOCK(found.st_mode));
}

int shs_os_drop_pipes_and_sockets(const int *kept, size_t count) {
  DIR *listing = SHS_FAULT("opendir") ? NULL : opendir("/proc/self/fd");
  if (listing == NULL)
    return -EMFILE;
  int dead = shs_os_lift(open("/", O_PATH | O_CLOEXEC));
  for (const struct dirent *entry; dead >= 0 && (entry = readdir(listing)) != NULL;) {
    int fd = (int)strtol(entry->d_name, NULL, 10);
    if (must_go(fd, kept, count))
      dup3(dead, fd, O_CLOEXEC);
  }
  closedir(listing);
  shs_os_close(dead);
  return dead < 0 ? dead : 0;
}

void shs_os_close_on_exec(int fd) {
  fcntl(fd, F_SETFD, FD_CLOEXEC);
}

bool shs_os_is_open(int fd) {
  return fcntl(fd, F_GETFD) >= 0;
}

static void drop_handlers(void) {
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) == 0 &&
        (action.sa_handler != SIG_IGN || number == SIGCHLD))
      (void)signal(number, SIG_DFL);
  }
  (void)signal(SIGINT, SIG_IGN);
  (void)signal(SIGTERM, SIG_IGN);
}

/* The host's exit handlers are not for its copies, and nor is the C library's own, which would
 * move the offsets of files that the host is reading. Handlers run newest first. */
static void leave_early(int status, void *context) {
  (void)context;
  shs_os_leave(status);
}

int shs_os_watch_open(struct shs_os_watch *watch, int32_t parent) {
  sigset_t blocked, heard;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGTSTP);
  drop_handlers();
  pthread_sigmask(SIG_SETMASK, &blocked, NULL);
  sigemptyset(&heard);
  sigaddset(&heard, SIGCHLD);
  sigaddset(&heard, SIGCONT);
  if (SHS_FAULT("signalfd") || on_exit(leave_early, NULL) != 0)
    return -ENOMEM;
  watch->parent = parent;
  watch->signal_fd = shs_os_lift(signalfd(-1, &heard, SFD_CLOEXEC | SFD_NONBLOCK));
  watch->parent_fd = open_process(parent);
  return watch->signal_fd < 0 ? watch->signal_fd : 0;
}

static unsigned read_signals(int signal_fd) {
  unsigned news = 0;
  struct signalfd_siginfo info;
  while (read(signal_fd, &info, sizeof info) == (ssize_t)sizeof info)
    news |= info.ssi_signo == SIGCONT ? SHS_NEWS_CONTINUED : 0;
  return news;
}

unsigned shs_os_watch_wait(const struct shs_os_watch *watch, int fd, int64_t deadline) {
  /* This also covers a parent that ended, and whose pid was reused, before it was opened. */
  if (getppid() != watch->parent)
    return SHS_NEWS_PARENT_ENDED;
  int64_t now = shs_os_now(), left = deadline > now ? deadline - now : 0;
  if (watch->parent_fd < 0 && left > PARENT_CHECK_INTERVAL)
    left = PARENT_CHECK_INTERVAL;
  struct timespec timeout = {left / SHS_SECOND, left % SHS_SECOND};
  struct pollfd watched[] = {
      {watch->parent_fd, POLLIN, 0}, {watch->signal_fd, POLLIN, 0}, {fd, POLLIN, 0}};
  ppoll(watched, 3, &timeout, NULL);
  return read_signals(watch->signal_fd) | (watched[0].revents != 0 ? SHS_NEWS_PARENT_ENDED : 0);
}

int32_t shs_os_watch_fork(const struct shs_os_watch *watch) {
  if (SHS_FAULT("fork"))
    return -EAGAIN;
  pid_t parent = getpid(), pid = fork();
  if (pid != 0)
    return pid < 0 ? -errno : pid;
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
    _exit(1);
  shs_os_close(watch->parent_fd);
  shs_os_close(watch->signal_fd);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, NULL);
  return 0;
}

int32_t shs_os_watch_reap(bool waits, int *ending) {
  int status = 0;
  pid_t pid = (pid_t)TEMP_FAILURE_RETRY(waitpid(-1, &status, waits ? 0 : WNOHANG));
  *ending = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
  return pid > 0 ? pid : 0;
}

void shs_os_watch_kill(int32_t pid) {
  kill(pid, SIGKILL);
}

const char *shs_os_signal_name(int signal) {
  return sigabbrev_np(signal);
}
