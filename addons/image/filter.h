/* The weights by which one axis is resized. */
#ifndef IMAGE_FILTER_H
#define IMAGE_FILTER_H

#include "crop.h"

/* Each result's weights add up to exactly 1 << WEIGHT_BITS. */
#define WEIGHT_BITS 14
/* The kernels take results, and their weights, this many at a time. */
#define FILTER_GROUP 4

/* Result i is the sum of `lengths[i]` pixels from `starts[i]`, by the weights from `i * taps`.
 * Weights and results are padded with zeros to whole groups. */
struct filter {
  int first, extent; /* the pixels that are used; starts count from `first` */
  int count, taps;
  int *starts, *lengths;
  int16_t *weights;
};

/* Pillow's bilinear filter: a triangle that widens as the image shrinks. */
struct filter filter_make(struct context *context, const struct span *span);

#endif
