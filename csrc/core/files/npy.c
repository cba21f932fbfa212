#include "core/files/npy.h"

#include <inttypes.h>

#include "core/base/error.h"
#include "core/files/foreign.h"
#include "core/files/npy_header.h"
#include "core/files/transpose.h"
#include "core/map.h"
#include "core/map/backing.h"
#include "os/system.h"

#define MAGIC_BYTES (sizeof SHS_NPY_MAGIC - 1)
#define NEWEST_VERSION 3
#define LONGEST_HEADER (UINT32_C(1) << 20)
#define DATA_ALIGNMENT 64

static int refuse_other_format(const struct shs_stream *stream, const uint8_t *start) {
  struct shs_foreign foreign = shs_foreign_identify(stream, start);
  if (foreign.advice != NULL)
    return shs_fail(foreign.container ? EOPNOTSUPP : EBADMSG, "%s", foreign.advice);
  if (start[0] == 0x80 && start[1] >= 2 && start[1] <= 5)
    return shs_fail(EOPNOTSUPP, "this is a Python pickle, not a .npy file");
  return shs_fail(EBADMSG, "not a .npy file: it does not start with the magic string \\x93NUMPY");
}

static int read_header_length(struct shs_stream *stream, uint32_t *length) {
  uint8_t start[MAGIC_BYTES + 2] = {0};
  int status = shs_stream_read(stream, start, sizeof start, "header");
  if (status < 0 && (status != -EBADMSG || start[0] == (uint8_t)SHS_NPY_MAGIC[0]))
    return status;
  if (memcmp(start, SHS_NPY_MAGIC, MAGIC_BYTES) != 0)
    return refuse_other_format(stream, start);

  int major = start[MAGIC_BYTES], minor = start[MAGIC_BYTES + 1];
  if (major < 1 || major > NEWEST_VERSION || minor != 0)
    return shs_fail(EPROTONOSUPPORT, ".npy version %d.%d is not supported, only 1.0, 2.0 and 3.0",
                    major, minor);
  *length = 0;
  status = shs_stream_read(stream, length, major == 1 ? 2 : 4, "header");
  if (status == 0 && *length > LONGEST_HEADER)
    return shs_fail(EBADMSG, "the header claims %" PRIu32 " bytes, and the limit is %" PRIu32,
                    *length, LONGEST_HEADER);
  return status;
}

static int read_header(struct shs_stream *stream, struct shs_stored_array *array) {
  uint32_t length = 0;
  int status = read_header_length(stream, &length);
  if (status < 0)
    return status;
  char *text = shs_os_alloc((size_t)length + 1);
  if (text == NULL)
    return shs_fail_system(
        -ENOMEM, "out of memory: cannot allocate %" PRIu32 " bytes for the header", length);
  status = shs_stream_read(stream, text, length, "header");
  if (status == 0)
    status = shs_npy_parse_header(text, length, array);
  shs_os_free(text);
  return status;
}

int shs_npy_read(struct shs_stream *stream, const struct shs_placement *placement,
                 struct shs_storage *storage) {
  struct shs_stored_array array;
  int status = read_header(stream, &array);
  return status < 0 ? status : shs_elements_read(stream, &array, placement, storage);
}

static int check_mappable(struct shs_stream *stream, const struct shs_stored_array *array) {
  const char *obstacle = NULL;
  if (!stream->regular)
    obstacle = "not a regular file";
  else if (array->big_endian && shs_types[array->layout.type].size > 1)
    obstacle = "big-endian";
  else if (array->column_major && shs_order_matters(&array->layout))
    obstacle = "column-major (Fortran order)";
  else if (stream->consumed % shs_types[array->layout.type].size != 0)
    obstacle = "not padded to align its elements";
  if (obstacle != NULL)
    return shs_fail(EOPNOTSUPP, "it is %s, so it cannot be mapped: load it without a mode",
                    obstacle);

  int64_t count;
  size_t bytes;
  int status = shs_layout_measure(&array->layout, &count, &bytes);
  if (status == 0)
    status = shs_stream_holds(stream, bytes);
  return status < 0 ? status : 0;
}

int shs_npy_map(struct shs_stream *stream, enum shs_map_mode mode, struct shs_storage *storage) {
  struct shs_stored_array array;
  int status = read_header(stream, &array);
  if (status == 0)
    status = check_mappable(stream, &array);
  if (status < 0)
    return status;

  /* The path may lead to another file by now. With no count, mapping it can never make it
   * longer. */
  struct shs_map_request request = {.path = stream->path,
                                    .mode = mode,
                                    .type = array.layout.type,
                                    .offset = stream->consumed,
                                    .count = SHS_MAP_REST,
                                    .existing = true};
  struct shs_storage rest;
  status = shs_map(&request, &rest);
  if (shs_stream_reclaim(stream, status))
    status = shs_map(&request, &rest);
  if (status < 0)
    return status;
  struct shs_file_facts facts;
  status = shs_os_file_verify(stream->handle, &shs_backing_of(rest.memory)->extent.file, &facts);
  if (status < 0)
    shs_error_set_system(status,
                         "cannot tell that the file is still the one whose header was read");
  else
    status = shs_storage_on(rest.memory, rest.offset, &array.layout, rest.readonly, storage);
  shs_storage_release(&rest);
  return status;
}

int shs_npy_check_writable(const struct shs_storage *storage) {
  if (storage->layout.type == SHS_BFLOAT16)
    return shs_fail(EOPNOTSUPP, "cannot save bfloat16, which NumPy lacks: copy it to a float32 "
                                "storage, which loses nothing, and save that");
  return 0;
}

int shs_npy_write(struct shs_stream *stream, const struct shs_storage *storage) {
  enum { START = MAGIC_BYTES + 4 };
  char header[START + SHS_NPY_DICTIONARY_ROOM + DATA_ALIGNMENT] = SHS_NPY_MAGIC "\1";
  size_t end = START + shs_npy_format_header(&storage->layout, header + START);
  while ((end + 1) % DATA_ALIGNMENT != 0)
    header[end++] = ' ';
  header[end++] = '\n';
  memcpy(header + MAGIC_BYTES + 2, &(uint16_t){(uint16_t)(end - START)}, 2);
  return shs_elements_write(stream, header, end, storage);
}
