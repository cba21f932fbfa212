/* What an encoder has written already, by address. Emptying it costs nothing, whatever its size. */
#ifndef SHS_LUA_CODEC_SEEN_H
#define SHS_LUA_CODEC_SEEN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct shs_seen_entry {
  const void *address;
  /* The entry is valid only while this equals the table's `round`. */
  uint64_t round;
  /* The encoder's note; 0 in a new one. */
  size_t place;
};

/* All zeros is an empty one. */
struct shs_seen {
  struct shs_seen_entry *slots;
  size_t count, capacity;
  uint64_t round;
};

bool shs_seen_grow(struct shs_seen *seen);
void shs_seen_free(struct shs_seen *seen);

/* Call it before the first use too. */
static inline void shs_seen_clear(struct shs_seen *seen) {
  seen->round++;
  seen->count = 0;
}

static inline uint32_t shs_hash_address(const void *address) {
  return (uint32_t)((uintptr_t)address * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static inline struct shs_seen_entry *shs_seen_probe(const struct shs_seen *seen,
                                                    const void *address) {
  for (size_t i = shs_hash_address(address);; i++) {
    struct shs_seen_entry *slot = &seen->slots[i & (seen->capacity - 1)];
    if (slot->round != seen->round || slot->address == address)
      return slot;
  }
}

/* The place noted for `address`, or 0. */
static inline size_t shs_seen_place(const struct shs_seen *seen, const void *address) {
  if (seen->count == 0)
    return 0;
  const struct shs_seen_entry *slot = shs_seen_probe(seen, address);
  return slot->round == seen->round ? slot->place : 0;
}

/* Finds or adds the entry of `address`, which the next call may move. NULL if memory is out. */
static inline struct shs_seen_entry *shs_seen_at(struct shs_seen *seen, const void *address) {
  if (seen->count >= seen->capacity / 2 && !shs_seen_grow(seen))
    return NULL;
  struct shs_seen_entry *slot = shs_seen_probe(seen, address);
  if (slot->round != seen->round) {
    *slot = (struct shs_seen_entry){address, seen->round, 0};
    seen->count++;
  }
  return slot;
}

#endif
