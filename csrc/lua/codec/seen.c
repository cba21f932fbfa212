#include "lua/codec/seen.h"

#include "os/system.h"

#define SMALLEST_CAPACITY 64

bool shs_seen_grow(struct shs_seen *seen) {
  struct shs_seen grown = *seen;
  grown.capacity = seen->capacity > 0 ? 2 * seen->capacity : SMALLEST_CAPACITY;
  grown.slots = shs_os_alloc_zeroed(grown.capacity, sizeof *grown.slots);
  if (grown.slots == NULL)
    return false;
  for (size_t i = 0; i < seen->capacity; i++)
    if (seen->slots[i].round == seen->round)
      *shs_seen_probe(&grown, seen->slots[i].address) = seen->slots[i];
  shs_os_free(seen->slots);
  *seen = grown;
  return true;
}

void shs_seen_free(struct shs_seen *seen) {
  shs_os_free(seen->slots);
  *seen = (struct shs_seen){0};
}
