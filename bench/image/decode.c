/* The least that a loader of JPEGs must do: decode a random crop from memory, and drop its rows. */
#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

#include "crop.h"

__attribute__((visibility("default"))) void bench_decode_crop(const uint8_t *bytes, size_t size) {
  struct jpeg_error_mgr errors;
  struct jpeg_decompress_struct decoder = {.err = jpeg_std_error(&errors)};
  jpeg_create_decompress(&decoder);
  jpeg_mem_src(&decoder, bytes, size);
  jpeg_read_header(&decoder, TRUE);
  jpeg_start_decompress(&decoder);

  struct crop crop = {.kind = CROP_RANDOM, .area = {0.08, 1}, .ratio = {3.0 / 4, 4.0 / 3}};
  for (int i = 0; i < CROP_DRAWS; i++)
    crop.draws[i] = drand48();
  struct span x, y;
  crop_choose(NULL, &crop, (int)decoder.output_width, (int)decoder.output_height, &x, &y);

  JDIMENSION left = (JDIMENSION)x.start, width = (JDIMENSION)x.length;
  jpeg_crop_scanline(&decoder, &left, &width);
  jpeg_skip_scanlines(&decoder, (JDIMENSION)y.start);
  /* libjpeg-turbo would write an aligned row past the cache, which is slower. */
  JSAMPROW row =
      (JSAMPROW)decoder.mem->alloc_small((j_common_ptr)&decoder, JPOOL_IMAGE, width * 3 + 64) + 8;
  for (int i = 0; i < (int)y.length; i++)
    jpeg_read_scanlines(&decoder, &row, 1);
  jpeg_destroy_decompress(&decoder);
}
