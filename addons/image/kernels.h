/* The inner loops of resizing. They work in integers, so every set gives the same bits. */
#ifndef IMAGE_KERNELS_H
#define IMAGE_KERNELS_H

#include "filter.h"

/* A kernel may read and write this many bytes past the end of a row. */
#define KERNEL_SLACK 32

/* A resized pixel has four bytes, however many of them are channels. */
struct pixel {
  uint8_t channel[4];
};

struct kernels {
  const char *name;
  /* to[x] is the weighted sum of rows[0][x] to rows[count - 1][x]. When `count` is odd, there is
   * one more row, whose weight is 0. */
  void (*blend_rows)(uint8_t *to, const uint8_t *const *rows, const int16_t *weights, int count,
                     size_t bytes);
  /* Applies a filter along a row. `from` has room for a further `taps` pixels. */
  void (*resize_row)(struct pixel *to, const uint8_t *from, int channels,
                     const struct filter *filter);
};

/* The best that this CPU can run, unless SHSTORE_KERNELS asks for the portable ones. */
const struct kernels *kernels_choose(void);

extern const struct kernels portable_kernels;
#ifdef __x86_64__
extern const struct kernels avx2_kernels;
#endif

#endif
