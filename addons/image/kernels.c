#include "kernels.h"

#include <stdlib.h>
#include <string.h>

#define HALF (1 << (WEIGHT_BITS - 1))

/* Pieces of a fixed length let the compiler use whatever vectors the CPU has. */
static void blend_rows(uint8_t *to, const uint8_t *const *rows, const int16_t *weights, int count,
                       size_t bytes) {
  for (size_t x = 0; x < bytes; x += KERNEL_SLACK) {
    int32_t sums[KERNEL_SLACK] = {0};
    for (int row = 0; row < count; row++)
      for (size_t i = 0; i < KERNEL_SLACK; i++)
        sums[i] += rows[row][x + i] * weights[row];
    for (size_t i = 0; i < KERNEL_SLACK; i++)
      to[x + i] = (uint8_t)((sums[i] + HALF) >> WEIGHT_BITS);
  }
}

static void resize_row(struct pixel *to, const uint8_t *from, int channels,
                       const struct filter *filter) {
  for (ptrdiff_t x = 0; x < filter->count; x++) {
    const uint8_t *pixel = from + (ptrdiff_t)filter->starts[x] * channels;
    const int16_t *weights = filter->weights + x * filter->taps;
    int32_t sums[4] = {0};
    for (int tap = 0; tap < filter->lengths[x]; tap++, pixel += channels)
      for (int i = 0; i < 4; i++)
        sums[i] += pixel[i] * weights[tap];
    for (int i = 0; i < 4; i++)
      to[x].channel[i] = (uint8_t)((sums[i] + HALF) >> WEIGHT_BITS);
  }
}

const struct kernels portable_kernels = {"portable", blend_rows, resize_row};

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
