#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../check.h"

void check_needs_linux(const char *what) {
  (void)what;
}

void *check_fenced_memory(size_t bytes) {
  char *pages = mmap(NULL, 3 * bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(pages != MAP_FAILED && mprotect(pages + bytes, bytes, PROT_READ | PROT_WRITE) == 0);
  return pages + bytes;
}

bool check_is_readable(int fd, int milliseconds) {
  return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, milliseconds) == 1;
}

void *check_shared_memory(size_t bytes) {
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  return memory;
}

pid_t check_fork(void (*body)(void *), void *argument) {
  pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    body(argument);
    _exit(0);
  }
  return child;
}

int check_wait(pid_t child) {
  int status;
  CHECK_EQUAL(waitpid(child, &status, 0), child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

void check_kill_self(void) {
  (void)raise(SIGKILL);
}
