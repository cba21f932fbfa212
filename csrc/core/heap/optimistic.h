/* An optimistic read takes no lock and no hold, so that a stopped process cannot block it. The
 * block may be freed at any moment. Its bytes stay mapped, but may then belong to another block. */
#ifndef SHS_CORE_HEAP_OPTIMISTIC_H
#define SHS_CORE_HEAP_OPTIMISTIC_H

#include "core/memory.h"

struct shs_optimistic_read {
  char *base;
  size_t bytes; /* at least the block's size */
  uint64_t id;
  struct heap *heap;
  struct window *window;
};

/* For a block of the same heap as `neighbour`; -ESTALE if it was freed. */
int shs_optimistic_read_begin(const struct shs_memory *neighbour, uint64_t id,
                              struct shs_optimistic_read *read);
/* Whether the block still lives, and so whether what acquire loads have read from it is its own. */
bool shs_optimistic_read_is_valid(const struct shs_optimistic_read *read);
void shs_optimistic_read_end(const struct shs_optimistic_read *read);

#endif
