#include "resize.h"

/* The same span, seen from the other end of a side. */
static void mirror(struct span *span, int side) {
  span->start = side - span->start - span->length;
  span->offset = span->resized - span->offset - span->count;
  span->reversed = !span->reversed;
}

/* Shrinks the spans by as much as the decoder can, without leaving either to be enlarged. */
static int shrink_spans(struct span *x, struct span *y, int most) {
  int shrink = 1;
  for (; shrink < most && x->length >= 2 * x->resized && y->length >= 2 * y->resized; shrink *= 2) {
    x->start /= 2, x->length /= 2;
    y->start /= 2, y->length /= 2;
  }
  return shrink;
}

static size_t padded_width(const struct span *x) {
  return (size_t)x->count + ROW_SLACK / sizeof(struct pixel);
}

/* The rows that were read last: row r is at r % size, and again `size` places on, so that the rows
 * of one result are always side by side. */
struct ring {
  uint8_t *buffers;
  const uint8_t **rows;
  size_t size, stride, read;
};

static struct ring make_ring(struct reader *reader, int size) {
  struct ring ring = {.size = (size_t)size};
  ring.buffers = reader_allocate_rows(reader, ring.size, &ring.stride);
  ring.rows = context_allocate(reader->context, 2 * ring.size, sizeof *ring.rows);
  for (size_t i = 0; i < 2 * ring.size; i++)
    ring.rows[i] = ring.buffers;
  return ring;
}

static const uint8_t *const *read_rows(struct reader *reader, struct ring *ring, size_t first,
                                       size_t count) {
  for (; ring->read < first + count; ring->read++) {
    size_t place = ring->read % ring->size;
    ring->rows[place] = reader->next_row(reader, ring->buffers + place * ring->stride);
    ring->rows[place + ring->size] = ring->rows[place];
  }
  return ring->rows + first % ring->size;
}

/* Rows are blended first, since that is the quicker pass and leaves the other fewer rows. */
static struct pixel *resize_stored(struct reader *reader, const struct span *x,
                                   const struct span *y, int shrink,
                                   const struct kernels *kernels) {
  struct context *context = reader->context;
  struct filter across = filter_make(context, x), down = filter_make(context, y);
  reader->start(reader, &(struct window){across.first, down.first, across.extent, down.extent},
                shrink);
  struct ring ring = make_ring(reader, down.taps);
  size_t channels = (size_t)reader->channels, stride = padded_width(x);
  size_t bytes = (size_t)across.extent * channels;
  uint8_t *blended =
      context_allocate(context, 1, bytes + (size_t)across.taps * channels + ROW_SLACK);
  struct pixel *pixels = context_allocate(context, (size_t)y->count * stride, sizeof *pixels);

  for (int i = 0; i < y->count; i++) {
    size_t row = (size_t)(y->reversed ? y->count - 1 - i : i);
    const uint8_t *const *rows =
        read_rows(reader, &ring, (size_t)down.starts[row], (size_t)down.lengths[row]);
    kernels->blend_rows(blended, rows, down.weights + row * (size_t)down.taps, down.lengths[row],
                        bytes);
    kernels->resize_row(pixels + row * stride, blended, reader->channels, &across);
  }
  return pixels;
}

struct resized resize(struct reader *reader, struct span x, struct span y, bool quick,
                      const struct kernels *kernels) {
  struct orientation turn = reader->orientation;
  struct span across = turn.transpose ? y : x, down = turn.transpose ? x : y;
  if (turn.mirror_x)
    mirror(&across, reader->width);
  if (turn.mirror_y)
    mirror(&down, reader->height);
  int shrink = shrink_spans(&across, &down, quick ? reader->most_shrink : 1);
  size_t stride = padded_width(&across);
  return (struct resized){.pixels = resize_stored(reader, &across, &down, shrink, kernels),
                          .x_step = turn.transpose ? stride : 1,
                          .y_step = turn.transpose ? 1 : stride,
                          .width = x.count,
                          .height = y.count,
                          .channels = reader->channels};
}
