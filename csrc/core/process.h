/* What the library keeps once for the whole process, whatever its threads and Lua states. */
#ifndef SHS_CORE_PROCESS_H
#define SHS_CORE_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

/* The process lock guards the known memories and each kind's own lists. It is not recursive, and
 * fork() takes it, so that a child never inherits a half-made change. */
void shs_process_lock(void);
bool shs_process_try_lock(void);
void shs_process_unlock(void);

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
  /* The bytes of the live memories marked SHS_MEMORY_COUNTED. */
  _Atomic int64_t counted;
};
extern struct shs_usage shs_usage;

/* SHSTORE_GRACE in nanoseconds: how long a hold outlives the last process behind it. */
int64_t shs_grace(void);

#endif
