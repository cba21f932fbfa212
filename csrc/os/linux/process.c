#include "os/linux/process.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/linux/descriptor.h"
#include "os/linux/family.h"
#include "os/linux/handle.h"
#include "os/probe.h"

/* P_PIDFD, which older C libraries do not name. */
#define BY_DESCRIPTOR ((idtype_t)3)

bool shs_os_can_fork(void) {
  return true;
}

int shs_os_interpreter(struct shs_os_command *command) {
  char *own = command->text[0];
  ssize_t length = readlink("/proc/thread-self/exe", own, sizeof command->text[0]);
  own[length > 0 && (size_t)length < sizeof command->text[0] ? length : 0] = '\0';
  /* A program that has been replaced on disk shows as "luajit (deleted)". */
  const char *name = strrchr(own, '/');
  bool is_luajit = name != NULL && strncmp(name, "/luajit", 7) == 0 && strchr(name, ' ') == NULL;
  command->words[0] = is_luajit ? own : "luajit";
  command->words[1] = NULL;
  return 0;
}

struct shs_os_handle shs_os_process_open(int32_t pid) {
  return shs_os_handle_from_number(
      SHS_FAULT("pidfd_open") ? -1 : shs_os_lift((int)syscall(SYS_pidfd_open, pid, 0)));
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
    *child = (struct shs_os_child){.pid = pid,
                                   .process = pid > 0 ? shs_os_process_open(pid) : SHS_NO_HANDLE};
  if (pid != 0)
    pthread_sigmask(SIG_SETMASK, &before, NULL);
  return status;
}

/* Duplicating a descriptor onto itself clears its close-on-exec flag, in the child alone. */
static int pass_on(posix_spawn_file_actions_t *actions, struct shs_os_handle handle) {
  int fd = shs_fd_of(handle);
  return fd < 0 ? 0 : posix_spawn_file_actions_adddup2(actions, fd, fd);
}

static int spawn(struct shs_os_child *child, const char *const arguments[],
                 const struct shs_os_handle *shared, size_t count,
                 struct shs_os_handle error_stream) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  sigset_t all;
  sigfillset(&all);
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  int error =
      SHS_FAULT("posix_spawn")
          ? EAGAIN
          : posix_spawn_file_actions_adddup2(&actions, shs_fd_of(child->transcript), STDERR_FILENO);
  if (error == 0)
    error = pass_on(&actions, error_stream);
  for (size_t i = 0; i < count && error == 0; i++)
    error = pass_on(&actions, shared[i]);
  pid_t pid = 0;
  if (error == 0)
    error =
        posix_spawnp(&pid, arguments[0], &actions, &attributes, (char *const *)arguments, environ);
  if (error == 0) {
    child->pid = pid;
    child->process = shs_os_process_open(pid);
  }
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return -error;
}

int shs_os_child_spawn(struct shs_os_child *child, const char *const arguments[],
                       const struct shs_os_handle *shared, size_t count,
                       struct shs_os_handle *error_stream) {
  int transcript = SHS_FAULT("memfd_create")
                       ? -EMFILE
                       : shs_os_lift(memfd_create("shstore-transcript", MFD_CLOEXEC));
  if (shs_adopt_fd(transcript, &child->transcript) < 0)
    return transcript;
  int stream = shs_os_duplicate(STDERR_FILENO);
  int status = shs_adopt_fd(stream, error_stream);
  /* The host may have closed its standard error. */
  if (status == 0 || status == -EBADF)
    status = spawn(child, arguments, shared, count, *error_stream);
  shs_os_close(stream);
  if (status < 0)
    shs_os_handle_close(&child->transcript);
  return status;
}

void shs_os_child_read_transcript(const struct shs_os_child *child, char *text, size_t room) {
  ssize_t length = pread(shs_fd_of(child->transcript), text, room - 1, 0);
  text[length > 0 ? length : 0] = '\0';
}

int shs_os_shareable_descriptor(int number, struct shs_os_handle *handle) {
  return shs_adopt_fd(fcntl(number, F_GETFD) >= 0 ? number : -EBADF, handle);
}

int shs_os_inherit(int32_t parent, struct shs_os_handle shared, struct shs_os_handle *own) {
  (void)parent;
  *own = shared;
  return fcntl(shs_fd_of(shared), F_SETFD, FD_CLOEXEC) == 0 ? 0 : -errno;
}

void shs_os_end_transcript(int32_t parent, struct shs_os_handle error_stream) {
  (void)parent;
  if (!shs_os_handle_is_set(error_stream)) {
    close(STDERR_FILENO);
    return;
  }
  char text[BUFSIZ];
  ssize_t length = pread(STDERR_FILENO, text, sizeof text, 0);
  dup2(shs_fd_of(error_stream), STDERR_FILENO);
  shs_os_handle_close(&error_stream);
  if (length > 0)
    (void)!write(STDERR_FILENO, text, (size_t)length);
}

static int wait_by(idtype_t type, int id, int options, siginfo_t *info) {
  int failed;
  while ((failed = waitid(type, (id_t)id, info, options)) != 0 && errno == EINTR) {
  }
  return failed;
}

/* False while it runs. A child that the host reaped, or let the kernel reap, has ended too. */
static bool wait_for(const struct shs_os_child *child, int options, siginfo_t *info) {
  *info = (siginfo_t){0};
  int fd = shs_fd_of(child->process);
  int failed = fd < 0 ? -1 : wait_by(BY_DESCRIPTOR, fd, options, info);
  if (fd < 0 || (failed && errno == EINVAL))
    failed = wait_by(P_PID, child->pid, options, info);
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
  if (shs_os_handle_is_set(child->process))
    syscall(SYS_pidfd_send_signal, shs_fd_of(child->process), SIGKILL, NULL, 0);
  else if (!shs_os_child_has_ended(child))
    kill(child->pid, SIGKILL);
}

void shs_os_child_reap(struct shs_os_child *child) {
  if (shs_os_handle_is_set(child->process))
    syscall(SYS_pidfd_send_signal, shs_fd_of(child->process), SIGCONT, NULL, 0);
  siginfo_t info;
  wait_for(child, WEXITED, &info);
  shs_os_handle_close(&child->process);
  shs_os_handle_close(&child->transcript);
  child->pid = 0;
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
