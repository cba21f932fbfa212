#include "core/files/elements.h"

#include <inttypes.h>

#include "core/base/error.h"
#include "core/convert.h"
#include "core/files/transpose.h"
#include "core/storage/copy.h"
#include "os/system.h"

/* The bytes moved at a time: few enough to be still in the cache when they are swapped, and for the
 * host's `proceed` to be called often. A multiple of every element size. */
#define CHUNK ((size_t)1 << 20)
/* A pipe has no size to check its header against. Up to TAKEN_ON_TRUST bytes are allocated as the
 * header asks. For more, 1 / PART_IN_ADVANCE of the data must arrive first, so that a damaged
 * header cannot take all the memory. */
#define TAKEN_ON_TRUST (16 * CHUNK)
#define PART_IN_ADVANCE 8
/* PIPE_BUF: so much goes into a pipe in one piece, whoever else is writing. */
#define SMALL_WRITE 4096

static size_t chunk_of(size_t bytes) {
  return bytes < CHUNK ? bytes : CHUNK;
}

static int resize_buffer(char **buffer, size_t bytes) {
  char *resized = shs_os_realloc(*buffer, bytes);
  if (resized == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot allocate a buffer of %zu bytes", bytes);
  *buffer = resized;
  return 0;
}

static int create(const struct shs_stream *stream, struct shs_placement placement,
                  const struct shs_layout *layout, const void *contents,
                  struct shs_storage *storage) {
  placement.zero = false;
  placement.contents = contents;
  int status = shs_storage_create(&placement, layout, storage);
  if (shs_stream_reclaim(stream, status))
    status = shs_storage_create(&placement, layout, storage);
  return status;
}

static int read_chunk(struct shs_stream *stream, const struct shs_stored_array *array, char *to,
                      size_t bytes) {
  size_t size = shs_types[array->layout.type].size;
  int status = shs_stream_read(stream, to, bytes, "data");
  if (status == 0 && array->big_endian)
    shs_swap_bytes(to, size, bytes / size);
  if (status == 0 && array->boolean)
    shs_normalize_booleans(to, bytes);
  return status;
}

/* The first whole chunks of the data, read before there is a storage for them. */
struct advance {
  char *data;
  size_t bytes;
};

static int read_advance(struct shs_stream *stream, const struct shs_stored_array *array,
                        size_t claimed, struct advance *advance) {
  int status = shs_stream_holds(stream, claimed);
  if (status != 0 || claimed <= TAKEN_ON_TRUST)
    return status < 0 ? status : 0;
  uint64_t limit = shs_os_memory_limit();
  if (claimed > limit)
    return shs_fail(EBADMSG,
                    "the header promises %zu bytes of data, but there are only %" PRIu64
                    " bytes of memory",
                    claimed, limit);
  for (size_t room = 0; status == 0 && advance->bytes < claimed / PART_IN_ADVANCE;) {
    if (advance->bytes == room)
      status = resize_buffer(&advance->data, room += room / CHUNK / 4 * CHUNK + CHUNK);
    if (status == 0)
      status = read_chunk(stream, array, advance->data + advance->bytes, CHUNK);
    advance->bytes += CHUNK;
  }
  return status;
}

static int read_rest(struct shs_stream *stream, const struct shs_stored_array *array, size_t done,
                     struct shs_storage *storage) {
  size_t bytes = shs_storage_bytes(storage);
  char *bounce = NULL;
  int status = shs_storage_on_device(storage) ? resize_buffer(&bounce, CHUNK) : 0;
  for (; status == 0 && done < bytes; done += CHUNK) {
    size_t part = chunk_of(bytes - done);
    status = read_chunk(stream, array, bounce ? bounce : shs_storage_data(storage) + done, part);
    if (status == 0 && bounce != NULL)
      status = shs_storage_set_bytes(storage, done, bounce, part);
  }
  shs_os_free(bounce);
  return status;
}

static int read_in_order(struct shs_stream *stream, const struct shs_stored_array *array,
                         const struct shs_placement *placement, struct shs_storage *storage) {
  int64_t count;
  size_t bytes;
  if (shs_layout_measure(&array->layout, &count, &bytes) < 0)
    return shs_fail(EBADMSG, "the header is damaged: %s", shs_error_message());

  struct advance advance = {NULL, 0};
  int status = read_advance(stream, array, bytes, &advance);
  if (status == 0)
    status = create(stream, *placement, &array->layout, NULL, storage);
  if (status == 0 && advance.bytes > 0)
    status = shs_storage_set_bytes(storage, 0, advance.data, advance.bytes);
  shs_os_free(advance.data);
  return status == 0 ? read_rest(stream, array, advance.bytes, storage) : status;
}

/* Replaces `*storage`, a private one, with a storage of the same layout that is placed as asked. */
static int rebuild(const struct shs_stream *stream, const struct shs_placement *placement,
                   bool transpose, struct shs_storage *storage) {
  struct shs_storage old = *storage;
  const char *data = shs_storage_data(&old);
  storage->memory = NULL;
  int status = create(stream, *placement, &old.layout, transpose ? NULL : data, storage);
  if (status == 0 && transpose)
    shs_transpose(shs_storage_data(storage), data, &old.layout);
  shs_storage_release(&old);
  return status;
}

int shs_elements_read(struct shs_stream *stream, const struct shs_stored_array *array,
                      const struct shs_placement *placement, struct shs_storage *storage) {
  /* Both a named storage and a transposed one on a device are read into private memory first: other
   * processes see a name as soon as it is made, and a device cannot transpose. */
  bool transposes = array->column_major && shs_order_matters(&array->layout);
  bool staged = placement->method == SHS_NAME || (placement->method == SHS_CUDA && transposes);
  const struct shs_placement *finished = staged ? &shs_scratch : placement;

  storage->memory = NULL;
  int status = read_in_order(stream, array, transposes ? &shs_scratch : finished, storage);
  if (status == 0 && transposes)
    status = rebuild(stream, finished, true, storage);
  if (status == 0 && staged)
    status = rebuild(stream, placement, false, storage);
  if (status < 0)
    shs_storage_release(storage);
  return status;
}

/* The address is read again for each write, since the host's `proceed` may move the memory. */
static int write_from_host(struct shs_stream *stream, const struct shs_storage *storage) {
  size_t bytes = shs_storage_bytes(storage);
  int status = 0;
  for (size_t done = 0; status == 0 && done < bytes;)
    status = shs_stream_write_some(stream, shs_storage_data(storage) + done, chunk_of(bytes - done),
                                   &done);
  return status;
}

static int write_from_device(struct shs_stream *stream, const struct shs_storage *storage) {
  size_t bytes = shs_storage_bytes(storage);
  char *bounce = NULL;
  int status = resize_buffer(&bounce, CHUNK);
  for (size_t done = 0; status == 0 && done < bytes; done += CHUNK) {
    status = shs_storage_get_bytes(storage, done, bounce, chunk_of(bytes - done));
    if (status == 0)
      status = shs_stream_write(stream, bounce, chunk_of(bytes - done));
  }
  shs_os_free(bounce);
  return status;
}

int shs_elements_write(struct shs_stream *stream, const void *header, size_t header_bytes,
                       const struct shs_storage *storage) {
  size_t bytes = shs_storage_bytes(storage);
  if (header_bytes + bytes > SMALL_WRITE) {
    int status = shs_stream_write(stream, header, header_bytes);
    if (status < 0)
      return status;
    return shs_storage_on_device(storage) ? write_from_device(stream, storage)
                                          : write_from_host(stream, storage);
  }
  char whole[SMALL_WRITE];
  memcpy(whole, header, header_bytes);
  int status = shs_storage_get_bytes(storage, 0, whole + header_bytes, bytes);
  return status < 0 ? status : shs_stream_write(stream, whole, header_bytes + bytes);
}
