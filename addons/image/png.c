/* PNG, through libpng. */
#include <errno.h>
#include <png.h>
#include <string.h>

#include "reader.h"

/* Deflate cannot do better. */
#define BEST_COMPRESSION 1032

struct png_reader {
  struct reader base;
  png_structp png;
  png_infop info;
  const uint8_t *input;
  size_t input_size;

  struct window window;
  int row;             /* the next to give */
  uint8_t *interlaced; /* the window's rows, if they had to be decoded all at once */
};

/* ---- What libpng calls ---- */

static void on_error(png_structp png, png_const_charp text) {
  context_fail(png_get_error_ptr(png), EBADMSG, "the PNG is damaged (%s)", text);
}

static void on_warning(png_structp png, png_const_charp text) {
  (void)png, (void)text;
}

static png_voidp allocate(png_structp png, png_alloc_size_t bytes) {
  return context_allocate(png_get_mem_ptr(png), 1, bytes);
}

static void keep_until_reset(png_structp png, png_voidp memory) {
  (void)png, (void)memory;
}

static void read_input(png_structp png, png_bytep to, size_t size) {
  struct png_reader *self = png_get_io_ptr(png);
  if (size > self->input_size)
    context_fail(png_get_error_ptr(png), EBADMSG, "the PNG is cut off");
  memcpy(to, self->input, size);
  self->input += size;
  self->input_size -= size;
}

/* ---- The reader ---- */

static void check_length(struct reader *reader) {
  struct png_reader *self = (struct png_reader *)reader;
  int bits = png_get_bit_depth(self->png, self->info) * png_get_channels(self->png, self->info);
  if ((double)reader->width * reader->height * bits / 8 / BEST_COMPRESSION >
      (double)self->input_size)
    context_fail(reader->context, EBADMSG, "the PNG is cut off, or too short for its %dx%d",
                 reader->width, reader->height);
}

/* Colour stays colour here, since libpng would make it grey by other weights than Pillow's. */
static void choose_output(png_structp png, int channels) {
  png_set_expand(png);
  png_set_strip_16(png);
  if (channels > 1)
    png_set_gray_to_rgb(png);
  if (channels == 4)
    png_set_add_alpha(png, UINT8_MAX, PNG_FILLER_AFTER);
  else
    png_set_strip_alpha(png);
}

static void skip_rows(png_structp png, int count) {
  for (int i = 0; i < count; i++)
    png_read_row(png, NULL, NULL);
}

/* Checksums come after the data, so even the rows below the window are read. */
static void skip_below_window(struct png_reader *self) {
  skip_rows(self->png, self->base.height - self->window.top - self->window.height);
}

static void read_interlaced(struct png_reader *self, int passes) {
  size_t row_bytes = self->base.row_bytes;
  self->interlaced = context_allocate(self->base.context, (size_t)self->window.height, row_bytes);
  for (int pass = 0; pass < passes; pass++) {
    skip_rows(self->png, self->window.top);
    for (int y = 0; y < self->window.height; y++)
      png_read_row(self->png, self->interlaced + (size_t)y * row_bytes, NULL);
    skip_below_window(self);
  }
}

static void start(struct reader *reader, const struct window *window, int shrink) {
  (void)shrink;
  struct png_reader *self = (struct png_reader *)reader;
  self->window = *window;
  choose_output(self->png, reader->channels);
  int passes = png_set_interlace_handling(self->png);
  png_read_update_info(self->png, self->info);
  reader->row_bytes = png_get_rowbytes(self->png, self->info);
  if (passes > 1)
    read_interlaced(self, passes);
  else
    skip_rows(self->png, window->top);
}

static const uint8_t *next_row(struct reader *reader, uint8_t *buffer) {
  struct png_reader *self = (struct png_reader *)reader;
  int index = self->row++, decoded_channels = png_get_channels(self->png, self->info);
  if (self->interlaced != NULL) {
    memcpy(buffer, self->interlaced + (size_t)index * reader->row_bytes, reader->row_bytes);
  } else {
    png_read_row(self->png, buffer, NULL);
    if (self->row == self->window.height)
      skip_below_window(self);
  }
  uint8_t *row = buffer + (size_t)self->window.left * (size_t)decoded_channels;
  if (decoded_channels != reader->channels)
    convert_pixels(row, reader->channels, row, decoded_channels, (size_t)self->window.width);
  return row;
}

struct reader *reader_open_png(struct context *context, const struct source *source) {
  struct png_reader *self = context_allocate(context, 1, sizeof *self);
  *self = (struct png_reader){.input = source->bytes, .input_size = source->size};
  self->png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, context, on_error, on_warning,
                                       context, allocate, keep_until_reset);
  if (self->png == NULL)
    context_fail(context, EOPNOTSUPP, "libpng is not the version that shstore was built with");
  self->info = png_create_info_struct(self->png);
  png_set_read_fn(self->png, self, read_input);
  png_set_user_limits(self->png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  /* This passes over text, profiles and every other chunk that the pixels do not depend on. */
  png_set_keep_unknown_chunks(self->png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
  png_read_info(self->png, self->info);

  self->base = (struct reader){.width = (int)png_get_image_width(self->png, self->info),
                               .height = (int)png_get_image_height(self->png, self->info),
                               .most_shrink = 1,
                               .check_length = check_length,
                               .start = start,
                               .next_row = next_row};
  return &self->base;
}
