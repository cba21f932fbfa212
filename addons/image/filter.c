#include "filter.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <string.h>

static size_t whole_groups(size_t count) {
  return (count + FILTER_GROUP - 1) / FILTER_GROUP * FILTER_GROUP;
}

static void *allocate_zeros(struct context *context, size_t count, size_t size) {
  return memset(context_allocate(context, count, size), 0, count * size);
}

/* `distance` is from the centre to the first pixel, and `step` from each to the next, in units of
 * the triangle's radius. Rounding the running sum keeps errors from adding up. */
static void weigh(int16_t *weights, int count, double distance, double step) {
  double total = 0, sum = 0;
  for (int i = 0; i < count; i++)
    total += 1 - fabs(distance + i * step);
  double unit = (1 << WEIGHT_BITS) / total;
  for (int i = 0, given = 0; i < count; i++) {
    sum += 1 - fabs(distance + i * step);
    weights[i] = (int16_t)((int)(sum * unit + 0.5) - given);
    given += weights[i];
  }
}

struct filter filter_make(struct context *context, const struct span *span) {
  double scale = span->length / span->resized, radius = fmax(scale, 1);
  double low = floor(span->start), high = ceil(span->start + span->length);
  if (high - low > INT_MAX / 2)
    context_fail(context, EFBIG, "a side of %.0f pixels is too long to resize", high - low);
  size_t padded = whole_groups((size_t)span->count);
  size_t taps = whole_groups((size_t)fmin(ceil(2 * radius), high - low));
  struct filter filter = {.count = span->count, .taps = (int)taps};
  filter.starts = allocate_zeros(context, padded, sizeof *filter.starts);
  filter.lengths = allocate_zeros(context, padded, sizeof *filter.lengths);
  filter.weights = allocate_zeros(context, padded, taps * sizeof *filter.weights);

  for (int i = 0; i < span->count; i++) {
    double center = span->start + (span->offset + i + 0.5) * scale;
    double from = center - radius + 0.5, to = center + radius + 0.5;
    int start = (int)(from > low ? from : low), length = (int)(to < high ? to : high) - start;
    length = length < filter.taps ? length : filter.taps;
    if (i == 0)
      filter.first = start;
    if (start + length - filter.first > filter.extent)
      filter.extent = start + length - filter.first;

    size_t place = (size_t)(span->reversed ? span->count - 1 - i : i);
    filter.starts[place] = start - filter.first;
    filter.lengths[place] = length;
    weigh(filter.weights + place * taps, length, (start + 0.5 - center) / radius, 1 / radius);
  }
  return filter;
}
