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
#include "os/family.h"
#include "os/linux/timeout.h"
#include "os/probe.h"
#include "os/process.h"

/* How often the parent is looked for, when no descriptor tells of its end. */
#define PARENT_CHECK_INTERVAL (500 * SHS_MILLISECOND)

/* What a terminal sends to stop a job. */
static const int stop_signals[] = {SIGTSTP, SIGTTIN, SIGTTOU};
#define STOP_SIGNAL_COUNT (sizeof stop_signals / sizeof *stop_signals)

static void do_nothing(int number) {
  (void)number;
}

/* Job schedulers send SIGINT and SIGTERM to every process, and what to do is the host's choice.
 * They are handled and not ignored, since a program inherits what is ignored. */
static void drop_handlers(void) {
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) == 0 &&
        (action.sa_handler != SIG_IGN || number == SIGCHLD))
      (void)signal(number, number == SIGINT || number == SIGTERM ? do_nothing : SIG_DFL);
  }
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
  drop_handlers();
  pthread_sigmask(SIG_SETMASK, &blocked, NULL);
  sigemptyset(&heard);
  sigaddset(&heard, SIGCHLD);
  sigaddset(&heard, SIGCONT);
  for (size_t i = 0; i < STOP_SIGNAL_COUNT; i++)
    sigaddset(&heard, stop_signals[i]);
  if (SHS_FAULT("signalfd") || on_exit(leave_early, NULL) != 0)
    return -ENOMEM;
  watch->parent = parent;
  watch->label = (uint32_t)(shs_os_random() % INT32_MAX) + 1;
  watch->signal_fd = shs_os_lift(signalfd(-1, &heard, SFD_CLOEXEC | SFD_NONBLOCK));
  watch->parent_fd = shs_os_process_open(parent);
  return watch->signal_fd < 0 ? watch->signal_fd : 0;
}

/* Takes a pending signal of the set, if there is one. */
static int take_signal(const sigset_t *set) {
  return sigtimedwait(set, NULL, &(struct timespec){0});
}

/* The signal stays pending until the children have it, so that an early SIGCONT still cancels it.
 */
static void stop_with_children(const struct shs_os_watch *watch, int number) {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, number);
  shs_os_family_signal(watch->label, 0, number);
  pthread_sigmask(SIG_UNBLOCK, &stop, NULL);
  pthread_sigmask(SIG_BLOCK, &stop, NULL);
  shs_os_family_signal(watch->label, 0, SIGCONT);
}

static unsigned act_on_signals(const struct shs_os_watch *watch) {
  sigset_t set;
  sigpending(&set);
  for (size_t i = 0; i < STOP_SIGNAL_COUNT; i++)
    if (sigismember(&set, stop_signals[i]))
      stop_with_children(watch, stop_signals[i]);
  sigemptyset(&set);
  sigaddset(&set, SIGCHLD);
  sigaddset(&set, SIGCONT);
  unsigned news = 0;
  for (int number; (number = take_signal(&set)) > 0;)
    news |= number == SIGCONT ? SHS_NEWS_CONTINUED : 0;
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
  return act_on_signals(watch) | (watched[0].revents != 0 ? SHS_NEWS_PARENT_ENDED : 0);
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
  shs_os_family_start(watch->label);
  /* What is pending was sent to the group that this process has left. */
  sigset_t set;
  sigfillset(&set);
  while (take_signal(&set) > 0) {
  }
  pthread_sigmask(SIG_UNBLOCK, &set, NULL);
  return 0;
}

int32_t shs_os_watch_reap(const struct shs_os_watch *watch, int *ending) {
  int status = 0;
  pid_t pid = waitpid(-1, &status, WNOHANG);
  if (pid <= 0)
    return 0;
  if (WIFSIGNALED(status))
    shs_os_family_signal(watch->label, pid, SIGKILL);
  *ending = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
  return pid;
}

void shs_os_watch_reap_all(const struct shs_os_watch *watch) {
  bool any_killed = false;
  for (int status; TEMP_FAILURE_RETRY(waitpid(-1, &status, 0)) > 0;)
    any_killed |= WIFSIGNALED(status);
  if (any_killed)
    shs_os_family_signal(watch->label, 0, SIGKILL);
}

void shs_os_watch_kill(int32_t pid) {
  kill(pid, SIGKILL);
}

const char *shs_os_signal_name(int signal) {
  return sigabbrev_np(signal);
}
