/* JPEG, through libjpeg-turbo. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "jpeg_memory.h"
#include "reader.h"

#include <jerror.h>

/* Each scan visits the whole image, however short it is. Encoders write about ten. */
#define MOST_SCANS 500
/* Colour is interpolated from its neighbours, so a window's edges are right only if libjpeg has
 * decoded some columns beyond them. */
#define MARGIN 6

struct jpeg_state {
  struct jpeg_decompress_struct decoder;
  /* The decoder as it was made. Each image starts from this, or a file that lacks its tables would
   * be read with those of the file before. */
  struct jpeg_decompress_struct unused;
  struct jpeg_error_mgr errors;
  struct jpeg_source_mgr input;
  struct jpeg_progress_mgr progress;
};

struct jpeg_reader {
  struct reader base;
  struct jpeg_decompress_struct *decoder;
  size_t margin, width; /* pixels of a decoded row: before the window, and in it */
};

/* ---- What libjpeg calls ---- */

static _Noreturn void fail_cut(struct context *context) {
  context_fail(context, EBADMSG, "the JPEG is cut off");
}

static void on_error(j_common_ptr decoder) {
  char text[JMSG_LENGTH_MAX];
  decoder->err->format_message(decoder, text);
  switch (decoder->err->msg_code) {
  case JERR_OUT_OF_MEMORY:
    context_fail_system(decoder->client_data, ENOMEM);
  case JERR_BAD_PRECISION:
  case JERR_CONVERSION_NOTIMPL:
  case JERR_FRACT_SAMPLE_NOTIMPL:
  case JERR_IMAGE_TOO_BIG:
  case JERR_NOT_COMPILED:
  case JERR_SOF_UNSUPPORTED:
    context_fail(decoder->client_data, EOPNOTSUPP, "this kind of JPEG is not supported (%s)", text);
  default:
    context_fail(decoder->client_data, EBADMSG, "the JPEG is damaged (%s)", text);
  }
}

/* After most warnings libjpeg would make up pixels. These few are quirks of cameras and editors. */
static void on_message(j_common_ptr decoder, int level) {
  int code = decoder->err->msg_code;
  bool harmless = code == JWRN_ADOBE_XFORM || code == JWRN_EXTRANEOUS_DATA ||
                  code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL;
  if (level < 0 && !harmless)
    on_error(decoder);
}

static void on_progress(j_common_ptr decoder) {
  if (((j_decompress_ptr)decoder)->input_scan_number > MOST_SCANS)
    context_fail(decoder->client_data, EOPNOTSUPP, "the JPEG has more than %d scans", MOST_SCANS);
}

static void do_nothing(j_decompress_ptr decoder) {
  (void)decoder;
}

static boolean on_input_end(j_decompress_ptr decoder) {
  fail_cut(decoder->client_data);
}

static void skip_input(j_decompress_ptr decoder, long count) {
  size_t bytes = count > 0 ? (size_t)count : 0;
  if (bytes > decoder->src->bytes_in_buffer)
    fail_cut(decoder->client_data);
  decoder->src->next_input_byte += bytes;
  decoder->src->bytes_in_buffer -= bytes;
}

/* ---- The decoder ---- */

static void free_state(struct jpeg_state *state) {
  jpeg_destroy_decompress(&state->decoder);
  free(state);
}

static void create_decoder(struct context *context, struct jpeg_state *state) {
  struct jpeg_decompress_struct *decoder = &state->decoder;
  jpeg_destroy_decompress(decoder); /* what an attempt that ran out of memory left */
  decoder->client_data = context;
  decoder->err = jpeg_std_error(&state->errors);
  state->errors.error_exit = on_error;
  state->errors.emit_message = on_message;
  jpeg_create_decompress(decoder);
  use_context_memory(decoder);
  jpeg_save_markers(decoder, JPEG_APP0 + 1, UINT16_MAX);

  state->input = (struct jpeg_source_mgr){.init_source = do_nothing,
                                          .fill_input_buffer = on_input_end,
                                          .skip_input_data = skip_input,
                                          .resync_to_restart = jpeg_resync_to_restart,
                                          .term_source = do_nothing};
  state->progress.progress_monitor = on_progress;
  decoder->src = &state->input;
  decoder->progress = &state->progress;
  state->unused = *decoder;
}

static struct jpeg_decompress_struct *unused_decoder(struct context *context) {
  if (context->jpeg == NULL) {
    context->jpeg = calloc(1, sizeof *context->jpeg);
    context->free_jpeg = free_state;
  }
  struct jpeg_state *state = context->jpeg;
  if (state == NULL)
    context_fail_system(context, ENOMEM);
  if (state->unused.mem == NULL)
    create_decoder(context, state);
  state->decoder = state->unused;
  return &state->decoder;
}

/* ---- The reader ---- */

/* Decoding stops at the window's last row, so a cut below that is found by the missing end marker.
 * Its bytes cannot occur in compressed data, and are usually the file's last. */
static void check_length(struct reader *reader) {
  static const uint8_t END[] = {0xFF, JPEG_EOI};
  struct jpeg_decompress_struct *decoder = ((struct jpeg_reader *)reader)->decoder;
  const uint8_t *data = decoder->src->next_input_byte;
  size_t size = decoder->src->bytes_in_buffer;
  if (size < sizeof END || (memcmp(data + size - sizeof END, END, sizeof END) != 0 &&
                            memmem(data, size, END, sizeof END) == NULL))
    fail_cut(reader->context);

  /* Huffman coding takes at least a bit for each block. */
  const jpeg_component_info *first = &decoder->comp_info[0];
  if (!decoder->arith_code && (size_t)first->width_in_blocks * first->height_in_blocks / 8 > size)
    context_fail(reader->context, EBADMSG, "the JPEG is too short for the %dx%d that it claims",
                 reader->width, reader->height);
}

static J_COLOR_SPACE output_space(J_COLOR_SPACE stored, int channels) {
  if (stored == JCS_CMYK || stored == JCS_YCCK)
    return JCS_CMYK;
  if (stored == JCS_GRAYSCALE && channels == 1)
    return JCS_GRAYSCALE;
  return channels == 4 ? JCS_EXT_RGBA : JCS_RGB;
}

static void start(struct reader *reader, const struct window *window, int shrink) {
  struct jpeg_reader *self = (struct jpeg_reader *)reader;
  struct jpeg_decompress_struct *decoder = self->decoder;
  decoder->out_color_space = output_space(decoder->jpeg_color_space, reader->channels);
  decoder->scale_num = 1;
  decoder->scale_denom = (unsigned)shrink;
  jpeg_start_decompress(decoder);

  JDIMENSION left = window->left > MARGIN ? (JDIMENSION)window->left - MARGIN : 0;
  JDIMENSION right = (JDIMENSION)(window->left + window->width) + MARGIN;
  JDIMENSION width = (right < decoder->output_width ? right : decoder->output_width) - left;
  if (width < decoder->output_width)
    jpeg_crop_scanline(decoder, &left, &width);
  if (window->top > 0)
    jpeg_skip_scanlines(decoder, (JDIMENSION)window->top);
  self->margin = (size_t)window->left - left;
  self->width = (size_t)window->width;
  reader->row_bytes = (size_t)width * (size_t)decoder->output_components;
}

/* Inks are stored inverted, as Photoshop writes them. */
static void inks_to_rgba(uint8_t *pixel, size_t count) {
  for (size_t i = 0; i < count; i++, pixel += 4) {
    for (int channel = 0; channel < 3; channel++)
      pixel[channel] = (uint8_t)((pixel[channel] * pixel[3] + 127) / 255);
    pixel[3] = UINT8_MAX;
  }
}

static const uint8_t *next_row(struct reader *reader, uint8_t *buffer) {
  struct jpeg_reader *self = (struct jpeg_reader *)reader;
  int decoded_channels = self->decoder->output_components;
  jpeg_read_scanlines(self->decoder, &buffer, 1);
  uint8_t *row = buffer + self->margin * (size_t)decoded_channels;
  if (self->decoder->out_color_space == JCS_CMYK)
    inks_to_rgba(row, self->width);
  if (decoded_channels != reader->channels)
    convert_pixels(row, reader->channels, row, decoded_channels, self->width);
  return row;
}

struct reader *reader_open_jpeg(struct context *context, const struct source *source) {
  struct jpeg_decompress_struct *decoder = unused_decoder(context);
  decoder->src->next_input_byte = source->bytes;
  decoder->src->bytes_in_buffer = source->size;
  jpeg_read_header(decoder, TRUE);
  if (decoder->data_precision != 8)
    ERREXIT1(decoder, JERR_BAD_PRECISION, decoder->data_precision);

  struct jpeg_reader *self = context_allocate(context, 1, sizeof *self);
  self->decoder = decoder;
  self->base = (struct reader){.width = (int)decoder->image_width,
                               .height = (int)decoder->image_height,
                               .most_shrink = DCTSIZE,
                               .check_length = check_length,
                               .start = start,
                               .next_row = next_row};
  jpeg_saved_marker_ptr marker = decoder->marker_list;
  while (marker != NULL &&
         !exif_read_orientation(marker->data, marker->data_length, &self->base.orientation))
    marker = marker->next;
  return &self->base;
}
