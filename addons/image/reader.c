#include "reader.h"

#include <errno.h>
#include <string.h>

#include "file.h"

/* ---- Pixels that are decoded already ---- */

void convert_pixels(uint8_t *to, int to_channels, const uint8_t *from, int from_channels,
                    size_t count) {
  if (to_channels == from_channels) {
    memmove(to, from, count * (size_t)to_channels);
    return;
  }
  size_t step = from_channels == 1 ? 0 : 1;
  for (size_t i = 0; i < count; i++, to += to_channels, from += from_channels) {
    uint8_t red = from[0], green = from[step], blue = from[2 * step];
    if (to_channels == 1) {
      /* ITU-R BT.601's weights, in 16 bits. */
      to[0] = (uint8_t)((red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16);
    } else {
      const uint8_t pixel[] = {red, green, blue};
      memcpy(to, pixel, sizeof pixel);
    }
    if (to_channels == 4)
      to[3] = UINT8_MAX;
  }
}

struct pixel_reader {
  struct reader base;
  struct pixels pixels;
  struct window rest;
};

static void start_pixels(struct reader *reader, const struct window *window, int shrink) {
  (void)shrink;
  ((struct pixel_reader *)reader)->rest = *window;
  reader->row_bytes = (size_t)window->width * (size_t)reader->channels;
}

static const uint8_t *next_pixel_row(struct reader *reader, uint8_t *buffer) {
  struct pixel_reader *self = (struct pixel_reader *)reader;
  size_t first = (size_t)self->rest.top++ * (size_t)reader->width + (size_t)self->rest.left;
  const uint8_t *row = self->pixels.data + first * (size_t)self->pixels.channels;
  convert_pixels(buffer, reader->channels, row, self->pixels.channels, (size_t)self->rest.width);
  return buffer;
}

static struct reader *open_pixels(struct context *context, const struct source *source) {
  struct pixel_reader *self = context_allocate(context, 1, sizeof *self);
  self->pixels = source->pixels;
  self->base = (struct reader){.width = source->pixels.width,
                               .height = source->pixels.height,
                               .most_shrink = 1,
                               .start = start_pixels,
                               .next_row = next_pixel_row};
  return &self->base;
}

/* ---- Telling formats apart ---- */

/* Those with no reader are what turns up under a JPEG's name, and are known only to be named. */
static const struct format {
  size_t offset;
  const char *signature, *name;
  struct reader *(*open)(struct context *, const struct source *);
} FORMATS[] = {
    {0, "\xFF\xD8\xFF", "JPEG", reader_open_jpeg},
    {0, "\x89PNG", "PNG", reader_open_png},
    {0, "GIF8", "GIF", NULL},
    {8, "WEBP", "WebP", NULL},
    {4, "ftyp", "HEIF, AVIF or MP4", NULL},
    {0, "II*", "TIFF", NULL},
    {0, "BM", "BMP", NULL},
};
#define SIGNATURE_BYTES 12

static const struct format *find_format(struct context *context, const uint8_t *bytes,
                                        size_t size) {
  if (size == 0)
    context_fail(context, EBADMSG, "the file is empty");
  for (size_t i = 0; i < sizeof FORMATS / sizeof *FORMATS; i++) {
    const struct format *format = &FORMATS[i];
    size_t length = strlen(format->signature);
    if (size < format->offset + length ||
        memcmp(bytes + format->offset, format->signature, length) != 0)
      continue;
    if (format->open == NULL)
      context_fail(context, EOPNOTSUPP, "it is not a JPEG or a PNG, but %s", format->name);
    return format;
  }
  context_fail(context, EBADMSG, "it is not a JPEG or a PNG");
}

/* The start of a large file is checked first, so that a stray video is not read whole. */
static void read_image_file(struct context *context, struct source *source) {
  enum { SMALL = 16 << 20 };
  struct file_contents file = file_read(context, source->path, SMALL, SIGNATURE_BYTES);
  if (!file.whole) {
    find_format(context, file.bytes, file.size);
    file = file_read(context, source->path, SIZE_MAX, 0);
  }
  source->bytes = file.bytes;
  source->size = file.size;
}

struct reader *reader_open_header(struct context *context, const struct source *source) {
  struct source loaded = *source;
  if (source->path != NULL)
    read_image_file(context, &loaded);
  struct reader *reader =
      source->pixels.data != NULL
          ? open_pixels(context, source)
          : find_format(context, loaded.bytes, loaded.size)->open(context, &loaded);
  reader->context = context;
  reader->channels = source->channels;
  if (!source->orient)
    reader->orientation = (struct orientation){0};
  return reader;
}

struct reader *reader_open(struct context *context, const struct source *source) {
  struct reader *reader = reader_open_header(context, source);
  if ((double)reader->width * reader->height > source->max_pixels)
    context_fail(context, EFBIG, "the image is %dx%d, which is more than max_pixels (%.0f)",
                 reader->width, reader->height, source->max_pixels);
  if (reader->check_length != NULL)
    reader->check_length(reader);
  return reader;
}

/* libjpeg-turbo writes past the cache if a row is 16-byte aligned, and ours are read at once. */
uint8_t *reader_allocate_rows(struct reader *reader, size_t count, size_t *stride) {
  enum { LINE = 64, SKEW = 8 };
  *stride = (SKEW + reader->row_bytes + ROW_SLACK + LINE - 1) / LINE * LINE;
  return (uint8_t *)context_allocate(reader->context, count, *stride) + SKEW;
}

/* ---- Whole images ---- */

static inline void spread_pixels(uint8_t *to, ptrdiff_t step, const uint8_t *from, size_t channels,
                                 int count) {
  for (ptrdiff_t i = 0; i < count; i++)
    memcpy(to + i * step, from + (size_t)i * channels, channels);
}

/* Puts the pixels of a row `step` bytes apart. Constant sizes spare a call for each. */
static void place_row(uint8_t *to, ptrdiff_t step, const uint8_t *from, int channels, int count) {
  if (step == channels)
    memcpy(to, from, (size_t)count * (size_t)channels);
  else if (channels == 1)
    spread_pixels(to, step, from, 1, count);
  else if (channels == 3)
    spread_pixels(to, step, from, 3, count);
  else
    spread_pixels(to, step, from, 4, count);
}

void reader_read_upright(struct reader *reader, uint8_t *to) {
  struct orientation turn = reader->orientation;
  ptrdiff_t pixel = reader->channels, line = pixel * reader_upright_width(reader);
  ptrdiff_t x_step = turn.transpose ? line : pixel, y_step = turn.transpose ? pixel : line;
  if (turn.mirror_x) {
    to += x_step * (reader->width - 1);
    x_step = -x_step;
  }
  reader->start(reader, &(struct window){0, 0, reader->width, reader->height}, 1);
  size_t stride;
  uint8_t *buffer = reader_allocate_rows(reader, 1, &stride);
  for (int y = 0; y < reader->height; y++)
    place_row(to + y_step * (turn.mirror_y ? reader->height - 1 - y : y), x_step,
              reader->next_row(reader, buffer), reader->channels, reader->width);
}
