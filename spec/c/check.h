/* Tests of the core in C, with no Lua, so that they can also run under an emulator. Each file is a
 * program that runs the test named by its argument; c_spec.lua gives each a process of its own. */
#ifndef SPEC_C_CHECK_H
#define SPEC_C_CHECK_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct check_test {
  const char *name;
  void (*run)(void);
  struct check_test *next;
};

void check_register(struct check_test *test);
_Noreturn void check_fail(const char *file, int line, const char *condition);
void check_equal(const char *file, int line, const char *what, int64_t actual, int64_t expected);

/* Defines a test, whose name reads as a sentence: TEST(a_lock_outlives_its_owner) { ... } */
#define TEST(name)                                                                                 \
  static void name(void);                                                                          \
  __attribute__((constructor)) static void register_##name(void) {                                 \
    static struct check_test test = {#name, name, 0};                                              \
    check_register(&test);                                                                         \
  }                                                                                                \
  static void name(void)

#define CHECK(condition) ((condition) ? (void)0 : check_fail(__FILE__, __LINE__, #condition))
#define CHECK_EQUAL(actual, expected)                                                              \
  check_equal(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected))

/* Ends the test as pending: at once, or only under an emulator. */
_Noreturn void check_pending(const char *reason);
void check_needs_real_kernel(const char *reason);

/* The rest is in the folder that is named for the system. */

/* On Windows, ends the test as pending. `what` is what it needs. */
void check_needs_linux(const char *what);
/* Memory between pages that cannot be touched, so that a stray read is a crash. */
void *check_fenced_memory(size_t bytes);
bool check_is_readable(int fd, int milliseconds);
/* Zeroed memory that forked children share. */
void *check_shared_memory(size_t bytes);
/* Runs `body` in a forked child, which exits with 0 when that returns. */
pid_t check_fork(void (*body)(void *), void *argument);
/* Waits for a child, and gives its exit status, or its signal negated. */
int check_wait(pid_t child);
/* In a child, which then gives CHECK_KILLED. */
void check_kill_self(void);
#define CHECK_KILLED (-9)

#endif
