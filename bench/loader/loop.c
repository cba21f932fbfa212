/* The limit for bench/loader.lua: a shuffled epoch on one core, into one buffer that stays warm. */
#include <stdint.h>

static void shuffle(uint32_t *order, uint32_t count) {
  static uint64_t state = 1;
  for (uint32_t i = 0; i < count; i++) {
    state = state * UINT64_C(6364136223846793005) + 1;
    uint32_t other = (uint32_t)((state >> 32) * (i + 1) >> 32);
    order[i] = order[other];
    order[other] = i;
  }
}

static void convert(float *restrict to, const uint8_t *restrict from, uint64_t pixels) {
  for (uint64_t i = 0; i < pixels; i++)
    to[i] = (float)from[i] * (1.0F / 255);
}

__attribute__((visibility("default"))) void
bench_epoch(const uint8_t *images, const uint8_t *labels, uint32_t count, uint64_t pixels,
            uint32_t *order, float *batch_images, int64_t *batch_labels, uint32_t batch_size) {
  shuffle(order, count);
  for (uint32_t first = 0; first < count; first += batch_size) {
    for (uint32_t row = 0; row < batch_size && first + row < count; row++) {
      convert(batch_images + row * pixels, images + order[first + row] * pixels, pixels);
      batch_labels[row] = labels[order[first + row]];
    }
  }
}
