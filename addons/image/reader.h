/* Reading the rows of an image, from the top, whatever form it is in. */
#ifndef IMAGE_READER_H
#define IMAGE_READER_H

#include "context.h"
#include "exif.h"

/* Rows of packed 8-bit pixels, with 1 (grey), 3 (RGB) or 4 (RGBA) channels. */
struct pixels {
  uint8_t *data;
  int width, height, channels;
};

/* Vector code may read and write this many bytes past the end of a row. */
#define ROW_SLACK 32

struct window {
  int left, top, width, height;
};

/* A file's path, a file's bytes or decoded pixels: the first that is not NULL. */
struct source {
  const char *path;
  const uint8_t *bytes;
  size_t size;
  struct pixels pixels;

  int channels; /* that the rows are to have */
  bool orient;
  double max_pixels;
};

struct reader {
  struct context *context;
  int width, height; /* as stored */
  struct orientation orientation;
  int channels;
  int most_shrink;  /* a power of two */
  size_t row_bytes; /* the room that next_row needs, once started */

  /* Fails if the file is too short for what its header promises. */
  void (*check_length)(struct reader *reader);
  /* Prepares to give the rows of a window of the image at 1/shrink of its size, rounded up. */
  void (*start)(struct reader *reader, const struct window *window, int shrink);
  /* Gives the place in `buffer` at which it has put the window's next row. */
  const uint8_t *(*next_row)(struct reader *reader, uint8_t *buffer);
};

/* Reads the header alone. The reader lasts until the context is reset. */
struct reader *reader_open_header(struct context *context, const struct source *source);
/* The same, and then refuses an image that is too large, or that its file cannot hold. */
struct reader *reader_open(struct context *context, const struct source *source);
/* Room for `count` rows of a started reader, `*stride` bytes apart, each with ROW_SLACK after it.
 */
uint8_t *reader_allocate_rows(struct reader *reader, size_t count, size_t *stride);
/* Reads the whole image, upright, into memory that has room for it. */
void reader_read_upright(struct reader *reader, uint8_t *to);

static inline int reader_upright_width(const struct reader *reader) {
  return reader->orientation.transpose ? reader->height : reader->width;
}

static inline int reader_upright_height(const struct reader *reader) {
  return reader->orientation.transpose ? reader->width : reader->height;
}

/* For the formats. */
struct reader *reader_open_jpeg(struct context *context, const struct source *source);
struct reader *reader_open_png(struct context *context, const struct source *source);
/* Converts as Pillow does. It works in place, unless the pixels grow. */
void convert_pixels(uint8_t *to, int to_channels, const uint8_t *from, int from_channels,
                    size_t count);

#endif
