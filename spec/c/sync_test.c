#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "check.h"
#include "os/region.h"
#include "os/sync.h"
#include "os/system.h"

/* Where the C library keeps a mutex's futex, and the kernel's flag in it. */
#ifdef __GLIBC__
#define FUTEX_WORD 0
#else
#define FUTEX_WORD 1
#endif
#define FUTEX_WAITERS 0x80000000

enum { CONTENDERS = 4, TURNS = 20000 };

struct shared {
  struct shs_os_robust lock;
  _Atomic uint32_t word;
  int total;
  struct shs_os_region region;
};

static struct shared *new_shared(void) {
  struct shared *shared = check_shared_memory(sizeof *shared);
  shs_os_robust_init(&shared->lock);
  return shared;
}

static void announce(struct shared *shared) {
  shared->word = 1;
  shs_os_wake(&shared->word, 1);
}

static void await_announcement(struct shared *shared) {
  while (!shared->word)
    CHECK_EQUAL(shs_os_wait(&shared->word, 0, SHS_FOREVER), 0);
}

static void add_under_the_lock(void *argument) {
  struct shared *shared = argument;
  for (int turn = 0; turn < TURNS; turn++) {
    CHECK_EQUAL(shs_os_robust_lock(&shared->lock, SHS_FOREVER), 0);
    shared->total++;
    CHECK_EQUAL(shs_os_robust_unlock(&shared->lock), 0);
  }
}

TEST(a_lock_excludes_other_processes) {
  struct shared *shared = new_shared();
  pid_t children[CONTENDERS];
  for (int i = 0; i < CONTENDERS; i++)
    children[i] = check_fork(add_under_the_lock, shared);
  for (int i = 0; i < CONTENDERS; i++)
    CHECK_EQUAL(check_wait(children[i]), 0);
  CHECK_EQUAL(shared->total, CONTENDERS * TURNS);
}

static void die_with_the_lock(void *argument) {
  struct shared *shared = argument;
  CHECK_EQUAL(shs_os_robust_lock(&shared->lock, SHS_FOREVER), 0);
  raise(SIGKILL);
}

TEST(a_lock_reports_that_its_owner_died) {
  check_needs_real_kernel("qemu-user has no robust futex lists");
  struct shared *shared = new_shared();
  CHECK_EQUAL(check_wait(check_fork(die_with_the_lock, shared)), -SIGKILL);
  CHECK_EQUAL(shs_os_robust_lock(&shared->lock, SHS_FOREVER), SHS_OWNER_DIED);
}

static void take_the_lock(void *argument) {
  struct shared *shared = argument;
  CHECK_EQUAL(shs_os_robust_lock(&shared->lock, SHS_FOREVER), 0);
}

static void await_sleep(pid_t child) {
  char path[32], line[256] = "";
  (void)snprintf(path, sizeof path, "/proc/%d/stat", child);
  while (strstr(line, ") S ") == NULL) {
    FILE *file = fopen(path, "re");
    CHECK(file != NULL && fgets(line, sizeof line, file) != NULL);
    (void)fclose(file);
    shs_os_yield();
  }
}

/* An unlock clears the mark that says there are waiters, and wakes one, which is to set it again.
 * If that one is killed while a third has the lock, neither it nor the kernel does. */
TEST(a_waiter_gets_the_lock_when_its_wake_up_died_with_another) {
  struct shared *shared = new_shared();
  take_the_lock(shared);
  pid_t waiter = check_fork(take_the_lock, shared);
  _Atomic int *word = (_Atomic int *)shared->lock.opaque + FUTEX_WORD;
  while (!((unsigned)*word & FUTEX_WAITERS))
    shs_os_yield();
  await_sleep(waiter);
  *word &= (int)~FUTEX_WAITERS;
  CHECK_EQUAL(shs_os_robust_unlock(&shared->lock), 0);
  CHECK_EQUAL(check_wait(waiter), 0);
}

TEST(a_wait_ends_at_its_deadline) {
  struct shared *shared = new_shared();
  int64_t deadline = shs_os_deadline(0.001);
  CHECK_EQUAL(shs_os_wait(&shared->word, 0, deadline), -ETIMEDOUT);
  CHECK(shs_os_now() >= deadline);
}

static void hold_a_liveness_lock(void *argument) {
  struct shared *shared = argument;
  struct shs_os_liveness lock;
  CHECK_EQUAL(shs_os_liveness_acquire(&shared->region, 7, &lock), 0);
  CHECK_EQUAL(shs_os_liveness_bind(&lock), 0);
  announce(shared);
  pause();
}

TEST(a_liveness_lock_is_released_when_its_process_is_killed) {
  struct shared *shared = new_shared();
  CHECK_EQUAL(shs_os_region_create("test", 0, &shared->region), 0);
  pid_t child = check_fork(hold_a_liveness_lock, shared);
  await_announcement(shared);
  CHECK(shs_os_liveness_is_held(&shared->region, 7));
  CHECK_EQUAL(shs_os_liveness_acquire(&shared->region, 7, &(struct shs_os_liveness){0}), -EAGAIN);
  kill(child, SIGKILL);
  CHECK_EQUAL(check_wait(child), -SIGKILL);
  CHECK(!shs_os_liveness_is_held(&shared->region, 7));
}
