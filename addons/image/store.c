#include "store.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* Wrapped memory need not be aligned, hence memcpy. With a constant size it is one move. */
INLINE void store_as(const struct destination *destination, struct resized image, size_t size,
                     size_t channels) {
  const char *levels = destination->levels;
  size_t width = (size_t)image.width, height = (size_t)image.height;
  size_t pixel_step = destination->planar ? size : size * channels;
  size_t channel_step = destination->planar ? size * width * height : size;
  char *to = destination->data;
  for (size_t y = 0; y < height; y++) {
    const struct pixel *from = image.pixels + y * image.y_step;
    for (size_t x = 0; x < width; x++, to += pixel_step, from += image.x_step) {
#pragma GCC unroll 4
      for (size_t i = 0; i < channels; i++)
        memcpy(to + i * channel_step, levels + (i * 256 + from->channel[i]) * size, size);
    }
  }
}

INLINE void store_sized(const struct destination *destination, const struct resized *image,
                        size_t size) {
  if (image->channels == 1)
    store_as(destination, *image, size, 1);
  else if (image->channels == 3)
    store_as(destination, *image, size, 3);
  else
    store_as(destination, *image, size, 4);
}

static void scale_planes(const struct destination *destination, const struct resized *image,
                         const struct kernels *kernels) {
  char *to = destination->data;
  size_t width = (size_t)image->width;
  for (int channel = 0; channel < image->channels; channel++)
    for (size_t y = 0; y < (size_t)image->height; y++, to += width * sizeof(float))
      kernels->scale_channel(to, image->pixels + y * image->y_step, width, channel,
                             destination->scalings[channel]);
}

void store(const struct destination *destination, const struct resized *image,
           const struct kernels *kernels) {
  if (kernels->scale_channel != NULL && destination->element_size == sizeof(float) &&
      destination->planar && image->x_step == 1 && image->width >= FILTER_GROUP)
    scale_planes(destination, image, kernels);
  else if (destination->element_size == 1)
    store_sized(destination, image, 1);
  else if (destination->element_size == 2)
    store_sized(destination, image, 2);
  else
    store_sized(destination, image, 4);
}
