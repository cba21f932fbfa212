/* Resizing an image as its rows are decoded, so that only a few are in memory at once. */
#ifndef IMAGE_RESIZE_H
#define IMAGE_RESIZE_H

#include "kernels.h"

/* The pixel at (x, y) is at `x * x_step + y * y_step`. */
struct resized {
  const struct pixel *pixels;
  size_t x_step, y_step;
  int width, height, channels;
};

/* Reads what the spans, which are of the upright image, need. `quick` lets the decoder shrink. */
struct resized resize(struct reader *reader, struct span x, struct span y, bool quick,
                      const struct kernels *kernels);

#endif
