/* Letting go of what a forked child inherited with a Lua state that it will never run. */
#ifndef SHS_API_DISOWN_H
#define SHS_API_DISOWN_H

#include "core/memory.h"

/* Turns each shared memory into an empty private one, apart from `kept` and those that the host's C
 * code has objects for, since it may still use them. The process must have one thread. */
int shs_api_disown_memories(const struct shs_memory *kept);

#endif
