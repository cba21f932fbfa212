#include "ipc/lock.h"

#include <errno.h>

#include "ipc/wait.h"
#include "os/probe.h"

#define SAME_ID_PAUSE (100 * SHS_MICROSECOND)

static _Thread_local uint64_t token;

static void forget_token(void) {
  token = 0;
}

__attribute__((constructor)) static void watch_forks(void) {
  (void)shs_os_at_fork(NULL, NULL, forget_token);
}

static uint64_t this_thread(void) {
  if (token == 0)
    token = shs_os_random() | 1;
  return token;
}

bool shs_lock_is_held_here(const struct shs_lock *lock) {
  return atomic_load_explicit(&lock->holder, memory_order_relaxed) == this_thread();
}

void shs_lock_init(struct shs_lock *lock) {
  shs_os_robust_init(&lock->robust);
  atomic_init(&lock->holder, 0);
}

/* A signal does not end the C library's wait, so this waits for one slice and gives -EINTR. If the
 * holder is in another container and has this thread's id, the library gives -EDEADLK without
 * waiting, so this pauses instead. */
static int contend(struct shs_lock *lock, int64_t deadline) {
  int64_t now = shs_os_now();
  if (now >= deadline)
    return -ETIMEDOUT;
  bool is_last_slice = deadline - now <= SHS_WAIT_SLICE;
  int status = shs_os_robust_lock(&lock->robust, is_last_slice ? deadline : now + SHS_WAIT_SLICE);
  if (status == -EDEADLK) {
    (void)shs_os_sleep_until(now + SAME_ID_PAUSE);
    return -EINTR;
  }
  return status == -ETIMEDOUT && !is_last_slice ? -EINTR : status;
}

int shs_lock_acquire(struct shs_lock *lock, int64_t deadline) {
  int status = shs_os_robust_lock(&lock->robust, 0);
  /* musl's try does not tell its own owner from another. */
  if (status == -ETIMEDOUT || status == -EDEADLK)
    status = shs_lock_is_held_here(lock) ? -EDEADLK : contend(lock, deadline);
  if (status < 0)
    return status;
  SHS_STEP("lock.taken");
  atomic_store_explicit(&lock->holder, this_thread(), memory_order_relaxed);
  return status;
}

int shs_lock_release(struct shs_lock *lock) {
  if (!shs_lock_is_held_here(lock))
    return -EPERM;
  atomic_store_explicit(&lock->holder, 0, memory_order_relaxed);
  SHS_STEP("lock.unmarked");
  return shs_os_robust_unlock(&lock->robust);
}
