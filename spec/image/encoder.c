/* Writes the specs' JPEGs, in forms that Pillow cannot. */
#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

struct encoding {
  int width, height, channels;
  int across, down; /* luma samples for each one of colour */
  int quality, progressive, arithmetic, restart_blocks, ycck, no_tables;
};

/* The caller frees the result. */
__attribute__((visibility("default"))) unsigned char *
spec_encode_jpeg(unsigned char *pixels, const struct encoding *form, unsigned long *size) {
  static const J_COLOR_SPACE SPACES[] = {[1] = JCS_GRAYSCALE, [3] = JCS_RGB, [4] = JCS_CMYK};
  struct jpeg_error_mgr errors;
  struct jpeg_compress_struct encoder = {.err = jpeg_std_error(&errors)};
  unsigned char *bytes = NULL;
  jpeg_create_compress(&encoder);
  jpeg_mem_dest(&encoder, &bytes, size);
  encoder.image_width = (JDIMENSION)form->width;
  encoder.image_height = (JDIMENSION)form->height;
  encoder.input_components = form->channels;
  encoder.in_color_space = SPACES[form->channels];
  jpeg_set_defaults(&encoder);
  if (form->ycck)
    jpeg_set_colorspace(&encoder, JCS_YCCK);
  jpeg_set_quality(&encoder, form->quality, TRUE);
  encoder.comp_info[0].h_samp_factor = form->across;
  encoder.comp_info[0].v_samp_factor = form->down;
  encoder.arith_code = form->arithmetic;
  encoder.restart_interval = (unsigned)form->restart_blocks;
  if (form->progressive)
    jpeg_simple_progression(&encoder);
  jpeg_suppress_tables(&encoder, form->no_tables);
  jpeg_start_compress(&encoder, FALSE);
  for (int y = 0; y < form->height; y++, pixels += (size_t)form->width * (size_t)form->channels)
    jpeg_write_scanlines(&encoder, &pixels, 1);
  jpeg_finish_compress(&encoder);
  jpeg_destroy_compress(&encoder);
  return bytes;
}
