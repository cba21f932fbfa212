/* Locks, and sleeping on a word. */
#ifndef SHS_OS_SYNC_H
#define SHS_OS_SYNC_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "os/platform.h"

/* A lock among the threads of one process. It starts as zeros. */
struct shs_os_lock {
  uint64_t opaque[6];
};
#define SHS_OS_LOCK_INIT                                                                           \
  {                                                                                                \
    { 0 }                                                                                          \
  }
void shs_os_lock(struct shs_os_lock *lock);
bool shs_os_try_lock(struct shs_os_lock *lock);
void shs_os_unlock(struct shs_os_lock *lock);
/* Registers handlers for every fork() in the process, the host's own included. */
int shs_os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

/* A lock in shared memory that outlives its owner. It must stay mapped while it is held. */
struct shs_os_robust {
  _Alignas(64) uint64_t opaque[8];
};
/* The lock is taken, but its last owner died holding it: repair what it guards. Dying during the
 * repair reports this again to the next owner. */
#define SHS_OWNER_DIED 1
void shs_os_robust_init(struct shs_os_robust *lock);
/* 0, SHS_OWNER_DIED, -ETIMEDOUT or -EDEADLK. A deadline of 0 only tries. Signals do not end it. */
int shs_os_robust_lock(struct shs_os_robust *lock, int64_t deadline);
/* -EPERM if this thread is not the owner. */
int shs_os_robust_unlock(struct shs_os_robust *lock);

/* Sleeps while the shared `word` holds `expected`: 0 (perhaps spuriously), -ETIMEDOUT or -EINTR.
 * Any handled signal ends it, even one installed with SA_RESTART. A system whose signals end no
 * wait gives -EINTR a few times a second instead. */
int shs_os_wait(_Atomic uint32_t *word, uint32_t expected, int64_t deadline);
/* Returns how many it woke. */
int shs_os_wake(_Atomic uint32_t *word, int sleepers);
/* Clears `bits` (below 2048) and wakes every sleeper, in one step that death cannot split. Where
 * it can, the sleepers' next -EINTR makes up for it. */
void shs_os_clear_and_wake(_Atomic uint32_t *word, uint32_t bits);
void shs_os_yield(void);

/* One turn of a spin loop. */
static inline void shs_os_relax(void) {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb" ::: "memory");
#endif
}

#endif
