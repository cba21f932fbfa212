/* A lock between processes that survives its owner's death, and whose wait ends for a signal. */
#ifndef SHS_IPC_LOCK_H
#define SHS_IPC_LOCK_H

#include "os/sync.h"

struct shs_lock {
  struct shs_os_robust robust;
  /* A random token of the owning thread. The C library goes by thread ids, and two threads in
   * different containers can have the same one. */
  _Atomic uint64_t holder;
};

void shs_lock_init(struct shs_lock *lock);
/* 0, SHS_OWNER_DIED, -ETIMEDOUT, -EINTR (see wait.h) or -EDEADLK. It sets no message. */
int shs_lock_acquire(struct shs_lock *lock, int64_t deadline);
bool shs_lock_is_held_here(const struct shs_lock *lock);
/* -EPERM if this thread does not hold it. */
int shs_lock_release(struct shs_lock *lock);

#endif
