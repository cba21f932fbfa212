/* A family is a process group, plus any program that has made a group of its own, as timeout(1)
 * does. Those are recognised by a mark that they inherit. A session would cover them with no mark,
 * but the scheduler gives each session its own share of the CPUs, whatever its niceness. */
#include "os/linux/family.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/linux/descriptor.h"
#include "os/linux/process.h"
#include "os/linux/procfs.h"

/* The mark is the value of this limit. Linux does not enforce it, and others can read it. */
#define MARK RLIMIT_LOCKS

/* A pair of sockets that only the head has, whose closing kills its process group. */
static struct {
  pid_t head;
  int ends[2];
} tripwire;

static void set_mark(uint32_t label) {
  struct rlimit limit;
  if (getrlimit(MARK, &limit) != 0)
    return;
  limit.rlim_cur = (rlim_t)label << 32 | (rlim_t)getpid();
  setrlimit(MARK, &limit);
}

/* Outside the foreground group, a process that used its controlling terminal would be stopped. With
 * none, it can go on using the terminal's descriptors. */
static void leave_terminal(void) {
  int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
  if (terminal < 0)
    return;
  ioctl(terminal, TIOCNOTTY);
  close(terminal);
}

/* The kernel closes one end of the pair when this process dies, and the other end then sends its
 * signal. That works even if the parent is killed at the same moment. */
static void set_tripwire(void) {
  if (shs_os_socket_pair(SOCK_STREAM, tripwire.ends) < 0)
    return;
  tripwire.head = getpid();
  for (int i = 0; i < 2; i++) {
    fcntl(tripwire.ends[i], F_SETOWN, -tripwire.head);
    fcntl(tripwire.ends[i], F_SETSIG, SIGKILL);
    fcntl(tripwire.ends[i], F_SETFL, O_ASYNC);
  }
}

void shs_os_family_start(uint32_t label) {
  if (setpgid(0, 0) != 0)
    return;
  set_mark(label);
  leave_terminal();
  set_tripwire();
}

void shs_os_family_spare(void) {
  for (int i = 0; i < 2 && tripwire.head == getpid(); i++)
    fcntl(tripwire.ends[i], F_SETFL, 0);
}

struct search {
  uint32_t label;
  pid_t head, session;
  int signal;
};

static int signal_if_member(int pid, void *context) {
  const struct search *search = context;
  struct rlimit mark;
  if (getsid(pid) != search->session || prlimit(pid, MARK, NULL, &mark) != 0 ||
      mark.rlim_cur >> 32 != search->label ||
      (search->head != 0 && (pid_t)(uint32_t)mark.rlim_cur != search->head))
    return 0;
  /* A signal to a group also reaches a child that is being forked. */
  kill(getpgid(pid) == pid ? -pid : pid, search->signal);
  return 0;
}

void shs_os_family_signal(uint32_t label, int32_t head, int signal) {
  struct search search = {label, head, getsid(0), signal};
  (void)shs_os_each_process(signal_if_member, &search);
}
