#include "kernels.h"

#include <stdlib.h>
#include <string.h>

#define HALF (1 << (WEIGHT_BITS - 1))
#define PIECE 512 /* bytes of a row, whose sums stay in the cache */

static void blend_rows(uint8_t *to, const uint8_t *const *rows, const int16_t *weights, int count,
                       size_t bytes) {
  int32_t sums[PIECE];
  for (size_t x = 0; x < bytes; x += PIECE) {
    size_t piece = bytes - x < PIECE ? bytes - x : PIECE;
    for (size_t i = 0; i < piece; i++)
      sums[i] = HALF;
    for (int row = 0; row < count; row++)
      for (size_t i = 0; i < piece; i++)
        sums[i] += rows[row][x + i] * weights[row];
    for (size_t i = 0; i < piece; i++)
      to[x + i] = (uint8_t)(sums[i] >> WEIGHT_BITS);
  }
}

/* No weight is negative, so two channels can share one 64-bit multiplication. */
static void resize_row(struct pixel *to, const uint8_t *from, int channels,
                       const struct filter *filter) {
  const uint64_t both_halves = ((uint64_t)1 << 32) + 1;
  const struct filter own = *filter;
  for (ptrdiff_t x = 0; x < own.count; x++) {
    const uint8_t *pixel = from + (ptrdiff_t)own.starts[x] * channels;
    const int16_t *weights = own.weights + x * own.taps;
    uint64_t low = HALF * both_halves, high = low;
    for (int tap = 0; tap < own.lengths[x]; tap++, pixel += channels) {
      low += (pixel[0] | (uint64_t)pixel[1] << 32) * (uint64_t)weights[tap];
      high += (pixel[2] | (uint64_t)pixel[3] << 32) * (uint64_t)weights[tap];
    }
    low >>= WEIGHT_BITS, high >>= WEIGHT_BITS;
    to[x] =
        (struct pixel){{(uint8_t)low, (uint8_t)(low >> 32), (uint8_t)high, (uint8_t)(high >> 32)}};
  }
}

const struct kernels portable_kernels = {"portable", blend_rows, resize_row, NULL};

const struct kernels *kernels_choose(void) {
  const char *wanted = getenv("SHSTORE_KERNELS");
  if (wanted != NULL && strcmp(wanted, portable_kernels.name) == 0)
    return &portable_kernels;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2"))
    return &avx2_kernels;
#endif
  return &portable_kernels;
}
