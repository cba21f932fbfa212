/* What the library keeps once for the whole process, whatever its threads and Lua states. */
#ifndef SHS_CORE_BASE_PROCESS_H
#define SHS_CORE_BASE_PROCESS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "os/assert.h"
#include "os/platform.h"

/* Only for shs_process_lock and shs_process_unlock. A process with one thread skips the mutex, and
 * sets this flag instead. */
extern SHS_HIDDEN _Atomic bool shs_process_is_locked_alone;
void shs_process_lock_mutex(void);
void shs_process_unlock_mutex(void);

/* Whether this thread has the process lock. For assertions only: other builds do not track it. */
bool shs_process_has_lock(void);

/* The process lock guards the known memories and each kind's own lists. It is not recursive, no
 * thread is started under it, and fork() takes it, so that a child never inherits a half-made
 * change. */
static inline void shs_process_lock(void) {
  SHS_ASSERT(!shs_process_has_lock());
  if (shs_os_is_single_threaded())
    atomic_store_explicit(&shs_process_is_locked_alone, true, memory_order_relaxed);
  else
    shs_process_lock_mutex();
  atomic_signal_fence(memory_order_seq_cst);
}

static inline void shs_process_unlock(void) {
  SHS_ASSERT(shs_process_has_lock());
  atomic_signal_fence(memory_order_seq_cst);
  if (atomic_load_explicit(&shs_process_is_locked_alone, memory_order_relaxed))
    atomic_store_explicit(&shs_process_is_locked_alone, false, memory_order_relaxed);
  else
    shs_process_unlock_mutex();
}

bool shs_process_try_lock(void);

/* These change a variable that no other process can see, and give its old value. They are atomic,
 * but spare a process with one thread the cost of that. */
static inline int64_t shs_local_add(_Atomic int64_t *variable, int64_t change) {
  if (!shs_os_is_single_threaded())
    return atomic_fetch_add(variable, change);
  int64_t old = atomic_load_explicit(variable, memory_order_relaxed);
  atomic_store_explicit(variable, old + change, memory_order_relaxed);
  return old;
}

static inline uint32_t shs_local_or(_Atomic uint32_t *variable, uint32_t bits) {
  if (!shs_os_is_single_threaded())
    return atomic_fetch_or(variable, bits);
  uint32_t old = atomic_load_explicit(variable, memory_order_relaxed);
  atomic_store_explicit(variable, old | bits, memory_order_relaxed);
  return old;
}

/* Handlers that run with the process lock held. Register them under it; twice is harmless. */
struct shs_fork_hooks {
  void (*before)(void), (*in_parent)(void), (*in_child)(void);
  struct shs_fork_hooks *next;
};
void shs_process_on_fork(struct shs_fork_hooks *hooks);

/* The mappings and descriptors that the library has in this process. Whoever makes or ends a
 * lasting one counts it here. */
struct shs_usage {
  _Atomic int64_t mappings, descriptors;
};
extern struct shs_usage shs_usage;

/* SHSTORE_GRACE in nanoseconds: how long a message's hold lasts after its sender has ended. */
int64_t shs_grace(void);

#endif
