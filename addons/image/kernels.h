/* The inner loops of a transform. Every set gives the same bits. */
#ifndef IMAGE_KERNELS_H
#define IMAGE_KERNELS_H

#include "filter.h"

/* A resized pixel has four bytes, however many of them are channels. */
struct pixel {
  uint8_t channel[4];
};

struct scaling {
  double scale, bias;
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
  /* Writes `level * scale + bias`, rounded from a double to a float, for one channel of at least
   * FILTER_GROUP pixels. NULL if this set is no quicker at that than a table. */
  void (*scale_channel)(char *to, const struct pixel *from, size_t count, int channel,
                        struct scaling scaling);
};

/* The best that this CPU can run, unless SHSTORE_KERNELS asks for the portable ones. */
const struct kernels *kernels_choose(void);

extern const struct kernels portable_kernels;
#ifdef __x86_64__
extern const struct kernels avx2_kernels;
#endif

#endif
