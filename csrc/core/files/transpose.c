#include "core/files/transpose.h"

#include <string.h>

/* One side is always walked against its order, so work goes in squares that fit in the cache. */
#define TILE 32

/* The first and last dimensions, which are the contiguous ones of the source and the destination.
 * Strides are in elements. */
struct plane {
  size_t rows, columns, row_stride, column_stride;
};

bool shs_order_matters(const struct shs_layout *layout) {
  int long_dims = 0;
  for (int dim = 0; dim < layout->dims; dim++) {
    if (layout->shape[dim] == 0)
      return false;
    long_dims += layout->shape[dim] > 1;
  }
  return long_dims > 1;
}

static size_t tile_end(size_t start, size_t limit) {
  return limit - start < TILE ? limit : start + TILE;
}

/* With a constant `size`, each copy is one move. */
static inline __attribute__((always_inline)) void transpose_plane(char *to, const char *from,
                                                                  struct plane plane, size_t size) {
  for (size_t top = 0; top < plane.rows; top += TILE) {
    for (size_t left = 0; left < plane.columns; left += TILE) {
      for (size_t row = top; row < tile_end(top, plane.rows); row++) {
        for (size_t column = left; column < tile_end(left, plane.columns); column++)
          memcpy(to + (row * plane.row_stride + column) * size,
                 from + (column * plane.column_stride + row) * size, size);
      }
    }
  }
}

/* Turns a row-major position among `dims` dimensions into the column-major one. */
static size_t mirror(size_t position, const size_t *shape, int dims) {
  size_t mirrored = 0;
  for (int dim = dims - 1; dim >= 0; dim--) {
    mirrored = mirrored * shape[dim] + position % shape[dim];
    position /= shape[dim];
  }
  return mirrored;
}

void shs_transpose(void *to, const void *from, const struct shs_layout *layout) {
  size_t shape[SHS_MAX_DIMS] = {1}, count = 1, size = shs_types[layout->type].size;
  int dims = 0;
  for (int dim = 0; dim < layout->dims; dim++) {
    if (layout->shape[dim] > 1)
      count *= shape[dims++] = (size_t)layout->shape[dim];
  }
  size_t rows = shape[0], columns = dims > 1 ? shape[dims - 1] : 1;
  struct plane plane = {rows, columns, count / rows, count / columns};

  for (size_t middle = 0; middle < count / rows / columns; middle++) {
    char *plane_to = (char *)to + middle * columns * size;
    const char *plane_from = (const char *)from + mirror(middle, shape + 1, dims - 2) * rows * size;
    if (size == 1)
      transpose_plane(plane_to, plane_from, plane, 1);
    else if (size == 2)
      transpose_plane(plane_to, plane_from, plane, 2);
    else if (size == 4)
      transpose_plane(plane_to, plane_from, plane, 4);
    else
      transpose_plane(plane_to, plane_from, plane, 8);
  }
}
