/* A transform, from the file to the resized pixels. The input is a file, and then the options. Both
 * sets of kernels must agree on the result. */
#include <stdlib.h>
#include <string.h>

#include "resize.h"

struct options {
  uint8_t width, height, channels, quick, draws[4];
};

static struct resized transform(struct context *context, const struct source *source,
                                const struct options *options, const struct kernels *kernels) {
  struct crop crop = {.kind = options->quick & 2 ? CROP_CENTER : CROP_RANDOM,
                      .width = options->width % 40 + 1,
                      .height = options->height % 40 + 1,
                      .resize = 40,
                      .area = {0.001, 1},
                      .ratio = {0.1, 10}};
  for (size_t i = 0; i < CROP_DRAWS; i++)
    crop.draws[i] = options->draws[i % sizeof options->draws] / 256.0;
  struct reader *reader = reader_open(context, source);
  struct span x, y;
  crop_choose(context, &crop, reader_upright_width(reader), reader_upright_height(reader), &x, &y);
  return resize(reader, x, y, options->quick & 1, kernels);
}

static void compare_kernels(struct context *context, void *argument) {
  const struct source *source = argument;
  const struct options *options = (const void *)(source->bytes + source->size);
  struct resized best = transform(context, source, options, kernels_choose());
  struct resized portable = transform(context, source, options, &portable_kernels);
  for (size_t y = 0; y < (size_t)best.height; y++)
    for (size_t x = 0; x < (size_t)best.width; x++) {
      size_t at = x * best.x_step + y * best.y_step;
      if (memcmp(&best.pixels[at], &portable.pixels[at], (size_t)best.channels) != 0)
        abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const int CHANNELS[] = {1, 3, 4};
  static struct context context;
  if (size < sizeof(struct options))
    return 0;
  size -= sizeof(struct options);
  const struct options *options = (const void *)(data + size);
  struct source source = {.bytes = data,
                          .size = size,
                          .channels = CHANNELS[options->channels % 3],
                          .orient = true,
                          .max_pixels = 1 << 18};
  context_run(&context, compare_kernels, &source);
  context_reset(&context);
  return 0;
}
