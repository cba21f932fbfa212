#include "os/process.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "os/family.h"
#include "os/probe.h"

/* P_PIDFD, which older C libraries do not name. */
#define BY_DESCRIPTOR ((idtype_t)3)

int shs_os_process_open(int32_t pid) {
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
    *child = (struct shs_os_child){pid, pid > 0 ? shs_os_process_open(pid) : -1};
  if (pid != 0)
    pthread_sigmask(SIG_SETMASK, &before, NULL);
  return status;
}

int shs_os_child_spawn(struct shs_os_child *child, const char *const arguments[], const int *fds,
                       size_t count, int transcript) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  sigset_t all;
  sigfillset(&all);
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  int error = SHS_FAULT("posix_spawn")
                  ? EAGAIN
                  : posix_spawn_file_actions_adddup2(&actions, transcript, STDERR_FILENO);
  for (size_t i = 0; i < count && error == 0; i++)
    error = posix_spawn_file_actions_adddup2(&actions, fds[i], fds[i]);
  pid_t pid = 0;
  if (error == 0)
    error =
        posix_spawnp(&pid, arguments[0], &actions, &attributes, (char *const *)arguments, environ);
  if (error == 0)
    *child = (struct shs_os_child){pid, shs_os_process_open(pid)};
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return -error;
}

void shs_os_read_transcript(int transcript, char *text, size_t room) {
  ssize_t length = pread(transcript, text, room - 1, 0);
  text[length > 0 ? length : 0] = '\0';
}

void shs_os_end_transcript(int error_stream) {
  if (error_stream < 0) {
    close(STDERR_FILENO);
    return;
  }
  char text[BUFSIZ];
  ssize_t length = pread(STDERR_FILENO, text, sizeof text, 0);
  dup2(error_stream, STDERR_FILENO);
  close(error_stream);
  if (length > 0)
    (void)!write(STDERR_FILENO, text, (size_t)length);
}

/* False while it runs. A child that the host reaped, or let the kernel reap, has ended too. */
static bool wait_for(const struct shs_os_child *child, int options, siginfo_t *info) {
  *info = (siginfo_t){0};
  int failed = -1;
  if (child->fd >= 0)
    failed = (int)TEMP_FAILURE_RETRY(waitid(BY_DESCRIPTOR, (id_t)child->fd, info, options));
  if (child->fd < 0 || (failed && errno == EINVAL))
    failed = (int)TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)child->pid, info, options));
  return failed || info->si_pid != 0;
}

bool shs_os_child_has_ended(const struct shs_os_child *child) {
  siginfo_t info;
  return wait_for(child, WEXITED | WNOHANG | WNOWAIT, &info);
}

bool shs_os_child_was_killed(const struct shs_os_child *child) {
  siginfo_t info;
  return wait_for(child, WEXITED | WNOHANG | WNOWAIT, &info) &&
         (info.si_code == CLD_KILLED || info.si_code == CLD_DUMPED);
}

void shs_os_child_kill(const struct shs_os_child *child) {
  if (child->fd >= 0)
    syscall(SYS_pidfd_send_signal, child->fd, SIGKILL, NULL, 0);
  else if (!shs_os_child_has_ended(child))
    kill(child->pid, SIGKILL);
}

void shs_os_child_reap(struct shs_os_child *child) {
  if (child->fd >= 0)
    syscall(SYS_pidfd_send_signal, child->fd, SIGCONT, NULL, 0);
  siginfo_t info;
  wait_for(child, WEXITED, &info);
  shs_os_close(child->fd);
  *child = (struct shs_os_child){0, -1};
}

void shs_os_program_path(char *path, size_t room) {
  ssize_t length = readlink("/proc/thread-self/exe", path, room);
  path[length > 0 && (size_t)length < room ? length : 0] = '\0';
}

void shs_os_set_title(const char *title) {
  prctl(PR_SET_NAME, title);
}

void shs_os_leave(int status) {
  (void)fflush(NULL);
  shs_os_family_spare();
  _exit(status);
}

void shs_os_flush_output(void) {
  if (__fpending(stdout) > 0)
    (void)fflush(stdout);
}
