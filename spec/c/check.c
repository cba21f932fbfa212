#include "check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/base/error.h"

enum { STATUS_FAILED = 1, STATUS_USAGE = 2, STATUS_PENDING = 77 };

static struct check_test *tests;

void check_register(struct check_test *test) {
  test->next = tests;
  tests = test;
}

void check_fail(const char *file, int line, const char *condition) {
  fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, condition,
          shs_error_message());
  _exit(STATUS_FAILED);
}

void check_equal(const char *file, int line, const char *what, int64_t actual, int64_t expected) {
  if (actual == expected)
    return;
  fprintf(stderr, "expected %" PRId64 ", got %" PRId64 "\n", expected, actual);
  check_fail(file, line, what);
}

void check_needs_real_kernel(const char *reason) {
  if (!getenv("SPEC_EMULATOR"))
    return;
  fputs(reason, stderr);
  _exit(STATUS_PENDING);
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

int main(int argc, char **argv) {
  for (struct check_test *test = tests; test && argc == 2; test = test->next) {
    if (strcmp(test->name, argv[1]) == 0) {
      test->run();
      return 0;
    }
  }
  fprintf(stderr, "usage: %s TEST, which is one of:\n", argv[0]);
  for (struct check_test *test = tests; test; test = test->next)
    fprintf(stderr, "  %s\n", test->name);
  return STATUS_USAGE;
}
