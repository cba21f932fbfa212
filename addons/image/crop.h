/* Choosing the part of an image that a transform shows. */
#ifndef IMAGE_CROP_H
#define IMAGE_CROP_H

#include "reader.h"

enum crop_kind { CROP_NONE, CROP_BOX, CROP_CENTER, CROP_RANDOM };

/* A random crop tries this many shapes, with two numbers for each, and then takes two to place the
 * one that fitted. They are all drawn first, since no Lua code may run while an image is read. */
#define CROP_ATTEMPTS 10
#define CROP_DRAWS (2 * CROP_ATTEMPTS + 2)

struct crop {
  enum crop_kind kind;
  int width, height;        /* of the result */
  struct window box;        /* CROP_BOX */
  int resize;               /* CROP_CENTER */
  double area[2], ratio[2]; /* CROP_RANDOM */
  double draws[CROP_DRAWS]; /* CROP_RANDOM: each from 0 to just under 1 */
};

/* One axis of the work: `length` pixels from `start` are resized to `resized`, and of those the
 * result has `count`, from `offset` on. */
struct span {
  double start, length, resized, offset;
  int count;
  bool reversed;
};

/* Gives the spans in an upright image of this size, or fails if the crop does not fit it. */
void crop_choose(struct context *context, const struct crop *crop, int width, int height,
                 struct span *x, struct span *y);

#endif
