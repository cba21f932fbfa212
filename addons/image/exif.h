/* EXIF's orientation, which says how to turn the stored pixels upright. */
#ifndef IMAGE_EXIF_H
#define IMAGE_EXIF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The stored image is mirrored first, and then transposed. All false leaves it as it is. */
struct orientation {
  bool mirror_x, mirror_y, transpose;
};

/* Whether a JPEG's APP1 segment is EXIF's. If so, `orientation` is what it says: upright, when the
 * tag is absent or damaged, as viewers take it. */
bool exif_read_orientation(const uint8_t *segment, size_t size, struct orientation *orientation);

#endif
