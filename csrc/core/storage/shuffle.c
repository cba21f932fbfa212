#include "core/storage/shuffle.h"

__extension__ typedef unsigned __int128 product;

/* Lemire's method: the few words that would favour some results are drawn again. */
static inline uint64_t uniform_below(uint64_t bound, uint64_t word) {
  product scaled = (product)word * bound;
  while ((uint64_t)scaled < bound && (uint64_t)scaled < -bound % bound) {
    word = shs_random_word(word, 0);
    scaled = (product)word * bound;
  }
  return (uint64_t)(scaled >> 64);
}

/* A slot that is still 0 stands for its own number, so that none has to be written beforehand. */
static inline int64_t get(const void *slots, bool is_wide, int64_t at) {
  int64_t value = is_wide ? ((const int64_t *)slots)[at] : ((const uint32_t *)slots)[at];
  return value + ((at + 1) & -(int64_t)(value == 0));
}

static inline void put(void *slots, bool is_wide, int64_t at, int64_t value) {
  if (is_wide)
    ((int64_t *)slots)[at] = value;
  else
    ((uint32_t *)slots)[at] = (uint32_t)value;
}

void shs_shuffle_draw(struct shs_shuffle *shuffle, struct shs_storage *slots, int64_t count) {
  void *data = shs_storage_data(slots);
  bool is_wide = slots->layout.type == SHS_INT64;
  uint64_t key = shuffle->key;
  int64_t total = slots->count, at = shuffle->drawn;
  for (; at < count && at < total; at++) {
    uint64_t word = shs_random_word(key, (uint64_t)at);
    int64_t other = at + (int64_t)uniform_below((uint64_t)(total - at), word);
    int64_t chosen = get(data, is_wide, other);
    put(data, is_wide, other, get(data, is_wide, at));
    put(data, is_wide, at, chosen);
  }
  shuffle->drawn = at;
}

int64_t shs_shuffle_choose(struct shs_shuffle *shuffle, int64_t bound) {
  uint64_t word = shs_random_word(shuffle->key, (uint64_t)shuffle->drawn++);
  return (int64_t)uniform_below((uint64_t)bound, word);
}
