/* Repeatable random streams, and shuffles drawn from them. A saved loader state stands for what
 * these give, so docs/formats/loader-state.md defines them and they may not change. */
#ifndef SHS_CORE_STORAGE_SHUFFLE_H
#define SHS_CORE_STORAGE_SHUFFLE_H

#include "core/storage.h"

/* Word `n` of the stream named `key`, by SplitMix64. A word can name another stream. */
static inline uint64_t shs_random_word(uint64_t key, uint64_t n) {
  uint64_t bits = key + (n + 1) * UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
  return bits ^ (bits >> 31);
}

/* A permutation of 1..n that is drawn from the front, only as far as it is needed. */
struct shs_shuffle {
  uint64_t key;
  int64_t drawn;
};

/* Makes the first `count` of `slots` final. They are n zeros at first, of type uint32 or int64. */
void shs_shuffle_draw(struct shs_shuffle *shuffle, struct shs_storage *slots, int64_t count);
/* The stream's next number from 0 to `bound` - 1, for a shuffle of things whose count is unknown.
 */
int64_t shs_shuffle_choose(struct shs_shuffle *shuffle, int64_t bound);

#endif
