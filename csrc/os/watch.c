#include "os/watch.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "os/probe.h"
#include "os/process.h"
#include "os/timeout.h"

/* How often the parent is looked for, when no descriptor tells of its end. */
#define PARENT_CHECK_INTERVAL (500 * SHS_MILLISECOND)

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
  watch->parent_fd = shs_os_process_open(parent);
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
  struct timespec timeout = to_timespec(left);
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
