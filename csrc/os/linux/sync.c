#include "os/sync.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "os/linux/timeout.h"
#include "os/system.h"

/* From <linux/futex.h>, which a musl system need not have. */
enum { FUTEX_WAKE = 1, FUTEX_WAKE_OP = 5, FUTEX_WAIT_BITSET = 9 };
#define FUTEX_BITSET_MATCH_ANY UINT32_MAX
#define FUTEX_OP_CLEAR(bits) (UINT32_C(3) << 28 | (bits) << 12)

_Static_assert(sizeof(pthread_mutex_t) <= sizeof(struct shs_os_lock), "it fits either lock");

static pthread_mutex_t *mutex_in(void *opaque) {
  return opaque;
}

void shs_os_lock(struct shs_os_lock *lock) {
  pthread_mutex_lock(mutex_in(lock->opaque));
}

bool shs_os_try_lock(struct shs_os_lock *lock) {
  return pthread_mutex_trylock(mutex_in(lock->opaque)) == 0;
}

void shs_os_unlock(struct shs_os_lock *lock) {
  pthread_mutex_unlock(mutex_in(lock->opaque));
}

int shs_os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  return -pthread_atfork(before, in_parent, in_child);
}

void shs_os_robust_init(struct shs_os_robust *lock) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ERRORCHECK);
  pthread_mutex_init(mutex_in(lock->opaque), &attributes);
  pthread_mutexattr_destroy(&attributes);
}

/* These locks are mostly held for less time than going to sleep takes. */
#define TRIES_BEFORE_SLEEP 32
/* An unlock wakes one waiter and leaves the rest to it. If that one is stopped, or killed while a
 * newcomer has the lock, nothing wakes them, so each looks again this often. */
#define LONGEST_SLEEP (50 * SHS_MILLISECOND)

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
extern void __tsan_init(void) __attribute__((weak));

/* musl lacks pthread_mutex_clocklock. An older ThreadSanitizer does not see it, and would report
 * each unlock after it to the host. In both cases the wait goes by the wall clock. */
static int take_until(pthread_mutex_t *mutex, int64_t deadline) {
  struct timespec until = to_timespec(deadline);
#ifdef __GLIBC__
  if (__tsan_init == NULL)
    return pthread_mutex_clocklock(mutex, CLOCK_MONOTONIC, &until);
#endif
  int64_t left = deadline - shs_os_now();
  clock_gettime(CLOCK_REALTIME, &until);
  struct timespec rest = to_timespec(until.tv_nsec + (left > 0 ? left : 0));
  until = (struct timespec){until.tv_sec + rest.tv_sec, rest.tv_nsec};
  return pthread_mutex_timedlock(mutex, &until);
}

static int take_robust(pthread_mutex_t *mutex, int64_t deadline) {
  int error = pthread_mutex_trylock(mutex);
  for (int i = 0; error == EBUSY && deadline != 0 && i < TRIES_BEFORE_SLEEP; i++) {
    shs_os_relax();
    error = pthread_mutex_trylock(mutex);
  }
  if (error != EBUSY)
    return error;
  if (deadline == 0)
    return ETIMEDOUT;
  int64_t until;
  do {
    until = shs_os_now() + LONGEST_SLEEP;
    error = take_until(mutex, until < deadline ? until : deadline);
  } while (error == ETIMEDOUT && until < deadline);
  return error;
}

int shs_os_robust_lock(struct shs_os_robust *lock, int64_t deadline) {
  int error = take_robust(mutex_in(lock->opaque), deadline);
  if (error != EOWNERDEAD)
    return -error;
  pthread_mutex_consistent(mutex_in(lock->opaque));
  return SHS_OWNER_DIED;
}

int shs_os_robust_unlock(struct shs_os_robust *lock) {
  return -pthread_mutex_unlock(mutex_in(lock->opaque));
}

int shs_os_wait(_Atomic uint32_t *word, uint32_t expected, int64_t deadline) {
  /* Always with a time: the kernel restarts an untimed wait after an SA_RESTART handler. */
  struct timespec until = to_timespec(deadline);
  if (syscall(SYS_futex, word, FUTEX_WAIT_BITSET, expected, &until, NULL, FUTEX_BITSET_MATCH_ANY))
    return errno == ETIMEDOUT || errno == EINTR ? -errno : 0;
  return 0;
}

int shs_os_wake(_Atomic uint32_t *word, int sleepers) {
  long woken = syscall(SYS_futex, word, FUTEX_WAKE, sleepers, NULL, NULL, 0);
  return woken > 0 ? (int)woken : 0;
}

void shs_os_clear_and_wake(_Atomic uint32_t *word, uint32_t bits) {
  uint32_t clear = FUTEX_OP_CLEAR(bits);
  if (syscall(SYS_futex, word, FUTEX_WAKE_OP, INT32_MAX, NULL, word, clear) >= 0)
    return;
  /* A sandbox without that operation gets the nearest thing. */
  atomic_fetch_and(word, ~bits);
  shs_os_wake(word, INT32_MAX);
}

void shs_os_yield(void) {
  sched_yield();
}
