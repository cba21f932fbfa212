/* Hooks through which a test build kills a process or fails a call. Other builds have none. */
#ifndef SHS_OS_PROBE_H
#define SHS_OS_PROBE_H

#include <stdbool.h>

#ifdef SHSTORE_PROBES
#include <stdatomic.h>
#include <stdint.h>

#define SHS_PROBE_NAMES 256

enum shs_probe_action {
  SHS_PROBE_KILL,        /* at a step */
  SHS_PROBE_STOP,        /* at a step, until another process resumes this one */
  SHS_PROBE_FAIL,        /* one call */
  SHS_PROBE_FAIL_ONWARD, /* that call and every later one */
  SHS_PROBE_NOTHING,
};
enum shs_probe_reach { SHS_PROBE_SELF = 1, SHS_PROBE_CHILDREN = 2, SHS_PROBE_FAMILY = 3 };

/* What to do, and when. Processes that share one plan count down together, so it fires in just one
 * of them, and the rest can read where. spec/support/probes.lua declares the same layout. */
struct shs_probe {
  _Atomic int32_t action;
  _Atomic int32_t countdown; /* fires on reaching 0 */
  char prefix[64];           /* only names that start with this count */
  char fired_at[64];
  _Atomic int32_t fired_in; /* a pid, set once `fired_at` is complete */
  _Atomic int32_t passed_count;
  char passed[SHS_PROBE_NAMES][64]; /* the names that counted, each once but for races */
};

/* Follows `plan` in this process, in those forked from it, or in both. NULL disarms. A process that
 * starts with SHSTORE_PROBE naming a file follows the plan in that file, as do its forks. */
__attribute__((visibility("default"))) void shstore_probe_arm(struct shs_probe *plan,
                                                              enum shs_probe_reach reach);

/* Adds to the count of this process's private allocations, and returns it. */
__attribute__((visibility("default"))) int shstore_probe_allocations(int change);
#define SHS_COUNT_ALLOCATIONS(change) (void)shstore_probe_allocations(change)

/* Each system's part: mapping a plan's file, or giving NULL; killing or stopping this process. */
struct shs_probe *shs_probe_map_plan(const char *path);
void shs_probe_halt(enum shs_probe_action action);

void shs_probe_step(const char *name);
bool shs_probe_fault(const char *name);
/* Names a point between two writes to shared state, where death must be survivable. */
#define SHS_STEP(name) shs_probe_step(name)
/* True when the named allocation or system call is to fail this time. */
#define SHS_FAULT(name) shs_probe_fault(name)
#else
/* Still a compiler barrier: recovery depends on the order of the writes on either side. */
#define SHS_STEP(name) __asm__ volatile("" ::: "memory")
#define SHS_FAULT(name) false
#define SHS_COUNT_ALLOCATIONS(change) (void)0
#endif

#endif
