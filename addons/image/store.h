/* Writing resized pixels as the elements of a storage. */
#ifndef IMAGE_STORE_H
#define IMAGE_STORE_H

#include "resize.h"

struct destination {
  void *data;
  size_t element_size; /* 1, 2 or 4 */
  bool planar;         /* one channel after another, not one pixel after another */
  /* For each channel, the element that each of the 256 levels becomes. */
  const void *levels;
  struct scaling scalings[4]; /* by which the levels of a float were worked out */
};

void store(const struct destination *destination, const struct resized *image,
           const struct kernels *kernels);

#endif
