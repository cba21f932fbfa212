#include "os/supervisor.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/link.h"
#include "os/linux/descriptor.h"
#include "os/linux/family.h"
#include "os/linux/handle.h"
#include "os/linux/inherited.h"
#include "os/linux/process.h"
#include "os/linux/timeout.h"
#include "os/probe.h"

/* How often the parent is looked for, when no descriptor tells of its end. */
#define PARENT_CHECK_INTERVAL (500 * SHS_MILLISECOND)

/* What a terminal sends to stop a job. */
static const int stop_signals[] = {SIGTSTP, SIGTTIN, SIGTTOU};
#define STOP_SIGNAL_COUNT (sizeof stop_signals / sizeof *stop_signals)

/* A supervisor that a worker forks sets this anew. */
static struct supervisor {
  int32_t parent;
  uint32_t label; /* of the workers' families */
  struct shs_os_handle link, parent_end;
  int signal_fd;
  struct shs_os_own_files files;
} self;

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

/* A job that calls exit() must not run the host's exit handlers, nor the C library's own, which
 * would move the offsets of files that the host is reading. Handlers run newest first, so this one
 * gets in ahead of them. Only glibc tells it the exit status. */
#ifdef __GLIBC__
static void leave_early(int status, void *context) {
  (void)context;
  shs_os_leave(status);
}

static int intercept_exit(void) {
  return on_exit(leave_early, NULL);
}
#else
static void leave_early(void) {
  shs_os_leave(EXIT_FAILURE);
}

static int intercept_exit(void) {
  return atexit(leave_early);
}
#endif

/* Blocks every signal, and gives a descriptor that is readable while one of interest is pending. */
static int open_signals(void) {
  sigset_t blocked, heard;
  sigfillset(&blocked);
  drop_handlers();
  pthread_sigmask(SIG_SETMASK, &blocked, NULL);
  sigemptyset(&heard);
  sigaddset(&heard, SIGCHLD);
  sigaddset(&heard, SIGCONT);
  for (size_t i = 0; i < STOP_SIGNAL_COUNT; i++)
    sigaddset(&heard, stop_signals[i]);
  if (SHS_FAULT("signalfd"))
    return -ENOMEM;
  return shs_os_lift(signalfd(-1, &heard, SFD_CLOEXEC | SFD_NONBLOCK));
}

int shs_os_supervisor_begin(const struct shs_os_supervision *supervision) {
  self = (struct supervisor){.parent = supervision->parent,
                             .label = (uint32_t)(shs_os_random() % INT32_MAX) + 1,
                             .link = supervision->link};
  int status =
      shs_os_part_from_parent(supervision->kept, supervision->kept_count, self.link, &self.files);
  if (status < 0)
    return status;
  if ((self.signal_fd = open_signals()) < 0)
    return self.signal_fd;
  self.parent_end = shs_os_process_open(self.parent);
  return intercept_exit() == 0 ? 0 : -ENOMEM;
}

/* Takes a pending signal of the set, if there is one. */
static int take_signal(const sigset_t *set) {
  return sigtimedwait(set, NULL, &(struct timespec){0});
}

/* Stops the workers and then this process. The signal is left pending until the workers have it,
 * so that a SIGCONT which comes meanwhile still cancels it. */
static void stop_with_children(int number) {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, number);
  shs_os_family_signal(self.label, 0, number);
  pthread_sigmask(SIG_UNBLOCK, &stop, NULL);
  pthread_sigmask(SIG_BLOCK, &stop, NULL);
  shs_os_family_signal(self.label, 0, SIGCONT);
}

static unsigned act_on_signals(void) {
  sigset_t set;
  sigpending(&set);
  for (size_t i = 0; i < STOP_SIGNAL_COUNT; i++)
    if (sigismember(&set, stop_signals[i]))
      stop_with_children(stop_signals[i]);
  sigemptyset(&set);
  sigaddset(&set, SIGCHLD);
  sigaddset(&set, SIGCONT);
  unsigned news = 0;
  for (int number; (number = take_signal(&set)) > 0;)
    news |= number == SIGCONT ? SHS_NEWS_CONTINUED : 0;
  return news;
}

/* Reads the pokes. False once the near end is closed. */
static bool drain_link(void) {
  struct shs_os_fd_batch poke = {0};
  int status;
  while ((status = shs_os_fd_batch_receive(self.link, &poke)) == 0)
    shs_os_fd_batch_close(&poke);
  return status != -EPIPE;
}

unsigned shs_os_supervisor_wait(int64_t deadline) {
  /* This also covers a parent that ended, and whose pid was reused, before it was opened. */
  if (getppid() != self.parent)
    return SHS_NEWS_PARENT_GONE;
  int64_t now = shs_os_now(), left = deadline > now ? deadline - now : 0;
  if (!shs_os_handle_is_set(self.parent_end) && left > PARENT_CHECK_INTERVAL)
    left = PARENT_CHECK_INTERVAL;
  struct timespec timeout = to_timespec(left);
  struct pollfd watched[] = {{shs_fd_of(self.parent_end), POLLIN, 0},
                             {self.signal_fd, POLLIN, 0},
                             {shs_fd_of(self.link), POLLIN, 0}};
  ppoll(watched, 3, &timeout, NULL);
  unsigned news = act_on_signals();
  return drain_link() && watched[0].revents == 0 ? news : news | SHS_NEWS_PARENT_GONE;
}

void shs_os_worker_begin(void) {
  shs_os_family_start(self.label);
  /* What is pending was sent to the group that this process has left. */
  sigset_t set;
  sigfillset(&set);
  while (take_signal(&set) > 0) {
  }
  pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}

int shs_os_worker_start(_Atomic int32_t *pid) {
  if (SHS_FAULT("fork"))
    return -EAGAIN;
  pid_t parent = getpid(), child = fork();
  if (child < 0)
    return -errno;
  if (child > 0) {
    *pid = child;
    return 0;
  }
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
    _exit(1);
  shs_os_handle_close(&self.parent_end);
  shs_os_close(self.signal_fd);
  shs_os_worker_begin();
  *pid = getpid();
  shs_os_reopen_own_files(&self.files);
  return SHS_IN_WORKER;
}

void shs_os_worker_kill(int32_t pid) {
  kill(pid, SIGKILL);
}

/* "SIGSEGV", or "a signal" for one with no name. */
static const char *name_of(int number) {
#define NAMED(signal) [signal] = #signal
  static const char *const names[NSIG] = {
      NAMED(SIGHUP),    NAMED(SIGINT),  NAMED(SIGQUIT), NAMED(SIGILL),    NAMED(SIGTRAP),
      NAMED(SIGABRT),   NAMED(SIGBUS),  NAMED(SIGFPE),  NAMED(SIGKILL),   NAMED(SIGUSR1),
      NAMED(SIGSEGV),   NAMED(SIGUSR2), NAMED(SIGPIPE), NAMED(SIGALRM),   NAMED(SIGTERM),
      NAMED(SIGSTKFLT), NAMED(SIGXCPU), NAMED(SIGXFSZ), NAMED(SIGVTALRM), NAMED(SIGPROF),
      NAMED(SIGPOLL),   NAMED(SIGPWR),  NAMED(SIGSYS)};
#undef NAMED
  return number < NSIG && names[number] != NULL ? names[number] : "a signal";
}

static void describe(int status, struct shs_os_ending *ending) {
  ending->was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
  if (WIFSIGNALED(status))
    (void)snprintf(ending->text, sizeof ending->text, "killed by %s (signal %d)%s",
                   name_of(WTERMSIG(status)), WTERMSIG(status),
                   ending->was_killed ? "; the out-of-memory killer is a likely cause" : "");
  else
    (void)snprintf(ending->text, sizeof ending->text, "exit status %d", WEXITSTATUS(status));
}

int32_t shs_os_worker_reap(struct shs_os_ending *ending) {
  int status = 0;
  pid_t pid = waitpid(-1, &status, WNOHANG);
  if (pid <= 0)
    return 0;
  if (WIFSIGNALED(status))
    shs_os_family_signal(self.label, pid, SIGKILL);
  describe(status, ending);
  return pid;
}

/* Finding a family means looking at every process, so that is done once for all of them. */
void shs_os_worker_reap_all(void) {
  bool any_killed = false;
  for (int status; shs_os_await_child(-1, &status, 0) > 0;)
    any_killed |= WIFSIGNALED(status);
  if (any_killed)
    shs_os_family_signal(self.label, 0, SIGKILL);
}
