/* Hooks through which a test build kills a process or fails a call. Other builds have none. */
#ifndef SHS_OS_PROBE_H
#define SHS_OS_PROBE_H

#include <stdbool.h>

#ifdef SHSTORE_PROBES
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
#endif

#endif
