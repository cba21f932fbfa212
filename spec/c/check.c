#include "check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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
  fflush(stderr);
  _exit(STATUS_FAILED);
}

void check_equal(const char *file, int line, const char *what, int64_t actual, int64_t expected) {
  if (actual == expected)
    return;
  fprintf(stderr, "expected %" PRId64 ", got %" PRId64 "\n", expected, actual);
  check_fail(file, line, what);
}

void check_pending(const char *reason) {
  fputs(reason, stderr);
  fflush(stderr);
  _exit(STATUS_PENDING);
}

void check_needs_real_kernel(const char *reason) {
  if (getenv("SPEC_EMULATOR"))
    check_pending(reason);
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
