/* EXIF's orientation. The input is a JPEG's APP1 segment. */
#include "exif.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct orientation turn = {0};
  bool is_exif = exif_read_orientation(data, size, &turn);
  /* The signature, TIFF's header, a count and one entry cannot overlap into less than this. */
  if ((turn.mirror_x || turn.mirror_y || turn.transpose) && (!is_exif || size < 6 + 8))
    abort();
  return 0;
}
