/* Deferred zeroing. A recycled block that is filled or copied into at once need not be zeroed
 * first.
 *
 * Memory marked SHS_MEMORY_UNZEROED is on the heap and has exactly one storage, which covers all of
 * it and belongs to one Lua state. Whatever reads or writes part of it, makes a second reference to
 * it, or forks, zeroes it first. */
#ifndef SHS_CORE_MEMORY_ZEROING_H
#define SHS_CORE_MEMORY_ZEROING_H

#include "core/memory.h"

/* Below this size, zeroing costs less than keeping track of it. */
#define SHS_LEAST_DEFERRED_BYTES ((size_t)16 << 10)

void shs_zeroing_end(struct shs_memory *memory, bool zero);

static inline void shs_zeroing_finish(struct shs_memory *memory) {
  if (__builtin_expect(shs_memory_has(memory, SHS_MEMORY_UNZEROED), 0))
    shs_zeroing_end(memory, true);
}

/* For a caller that is about to write the whole of its storage, and can no longer fail. */
static inline void shs_zeroing_cancel(struct shs_memory *memory) {
  if (shs_memory_has(memory, SHS_MEMORY_UNZEROED))
    shs_zeroing_end(memory, false);
}

#endif
