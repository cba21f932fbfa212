/* The arithmetic is torchvision's. Like Python's round, nearbyint takes halves to even. */
#include "crop.h"

#include <errno.h>
#include <math.h>

static double between(double low, double high, double draw) {
  return low + (high - low) * draw;
}

/* The largest central box with an allowed ratio. */
static struct window fallback_box(const struct crop *crop, int width, int height) {
  struct window box = {0, 0, width, height};
  double ratio = (double)width / height;
  if (ratio < crop->ratio[0])
    box.height = (int)fmax(1, nearbyint(width / crop->ratio[0]));
  else if (ratio > crop->ratio[1])
    box.width = (int)fmax(1, nearbyint(height * crop->ratio[1]));
  box.left = (width - box.width) / 2;
  box.top = (height - box.height) / 2;
  return box;
}

static struct window random_box(const struct crop *crop, int width, int height) {
  const double *draw = crop->draws, *place = &crop->draws[CROP_DRAWS - 2];
  for (; draw < place; draw += 2) {
    double area = (double)width * height * between(crop->area[0], crop->area[1], draw[0]);
    double ratio = exp(between(log(crop->ratio[0]), log(crop->ratio[1]), draw[1]));
    double across = nearbyint(sqrt(area * ratio)), down = nearbyint(sqrt(area / ratio));
    if (across >= 1 && across <= width && down >= 1 && down <= height)
      return (struct window){(int)(place[0] * (width - across + 1)),
                             (int)(place[1] * (height - down + 1)), (int)across, (int)down};
  }
  return fallback_box(crop, width, height);
}

static struct window choose_box(const struct crop *crop, int width, int height) {
  if (crop->kind == CROP_RANDOM)
    return random_box(crop, width, height);
  return crop->kind == CROP_BOX ? crop->box : (struct window){0, 0, width, height};
}

static void take_center(struct span *span, double shorter_side, int resize) {
  span->resized = floor(resize * span->length / shorter_side);
  span->offset = nearbyint((span->resized - span->count) / 2);
}

static bool fits(int start, int length, int side) {
  return start >= 0 && length >= 1 && length <= side - start;
}

void crop_choose(struct context *context, const struct crop *crop, int width, int height,
                 struct span *x, struct span *y) {
  struct window box = choose_box(crop, width, height);
  if (!fits(box.left, box.width, width) || !fits(box.top, box.height, height))
    context_fail(context, EINVAL, "the crop { %d, %d, %d, %d } is not inside the %dx%d image",
                 box.left, box.top, box.width, box.height, width, height);
  *x = (struct span){box.left, box.width, crop->width, 0, crop->width, false};
  *y = (struct span){box.top, box.height, crop->height, 0, crop->height, false};
  if (crop->kind != CROP_CENTER)
    return;
  take_center(x, fmin(width, height), crop->resize);
  take_center(y, fmin(width, height), crop->resize);
  if (x->resized < x->count || y->resized < y->count)
    context_fail(context, EINVAL, "the image is resized to %.0fx%.0f, too small for a %dx%d centre",
                 x->resized, y->resized, x->count, y->count);
}
