#include "exif.h"

#include <string.h>

enum { ORIENTATION_TAG = 0x112, TYPE_SHORT = 3, TYPE_LONG = 4, ENTRY_BYTES = 12 };

static const char SIGNATURE[6] = "Exif\0";

/* By the tag's value. */
static const struct orientation ORIENTATIONS[] = {
    [2] = {.mirror_x = true},
    [3] = {.mirror_x = true, .mirror_y = true},
    [4] = {.mirror_y = true},
    [5] = {.transpose = true},
    [6] = {.mirror_y = true, .transpose = true},
    [7] = {.mirror_x = true, .mirror_y = true, .transpose = true},
    [8] = {.mirror_x = true, .transpose = true},
};

struct tiff {
  const uint8_t *bytes;
  size_t size;
  bool big_endian;
};

/* Gives 0 for a number that is not wholly inside the segment. */
static uint32_t number_at(const struct tiff *tiff, uint64_t offset, unsigned width) {
  uint32_t value = 0;
  for (unsigned i = 0; i < width && offset + width <= tiff->size; i++)
    value = value << 8 | tiff->bytes[offset + (tiff->big_endian ? i : width - 1 - i)];
  return value;
}

/* A directory is a count, and then entries of a tag, a type, a count and a value. */
static uint32_t find_orientation(const struct tiff *tiff) {
  uint64_t directory = number_at(tiff, 4, 4);
  uint64_t entries = number_at(tiff, directory, 2);
  for (uint64_t i = 0; i < entries; i++) {
    uint64_t entry = directory + 2 + i * ENTRY_BYTES;
    uint32_t type = number_at(tiff, entry + 2, 2);
    if (number_at(tiff, entry, 2) == ORIENTATION_TAG && (type == TYPE_SHORT || type == TYPE_LONG))
      return number_at(tiff, entry + 8, type == TYPE_SHORT ? 2 : 4);
  }
  return 0;
}

bool exif_read_orientation(const uint8_t *segment, size_t size, struct orientation *orientation) {
  if (size <= sizeof SIGNATURE || memcmp(segment, SIGNATURE, sizeof SIGNATURE) != 0)
    return false;
  struct tiff tiff = {.bytes = segment + sizeof SIGNATURE, .size = size - sizeof SIGNATURE};
  tiff.big_endian = tiff.bytes[0] == 'M';
  uint32_t value = number_at(&tiff, 2, 2) == 42 ? find_orientation(&tiff) : 0;
  *orientation = ORIENTATIONS[value < sizeof ORIENTATIONS / sizeof *ORIENTATIONS ? value : 0];
  return true;
}
