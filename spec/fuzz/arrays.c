/* Reads the input as a .npy file and in the raw form. It is put in an anonymous file of our own, so
 * that the checks of a count against the bytes that are there are fuzzed too. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/files/npy.h"
#include "core/files/npy_header.h"
#include "core/files/raw.h"

static const struct shs_placement private_memory = {.method = SHS_PRIVATE, .device = SHS_HOST};

static void require(bool condition) {
  if (!condition)
    abort();
}

/* Alone, where the sanitizer sees a read of even one byte too many. What is accepted must mean the
 * same when it is written out again. */
static void parse_header(const uint8_t *data, size_t size) {
  struct shs_stored_array array, again;
  if (shs_npy_parse_header((const char *)data, size, &array) < 0)
    return;
  char text[SHS_NPY_DICTIONARY_ROOM];
  require(shs_npy_parse_header(text, shs_npy_format_header(&array.layout, text), &again) == 0);
  require(array.layout.type == again.layout.type && array.layout.dims == again.layout.dims);
  require(memcmp(array.layout.shape, again.layout.shape, sizeof again.layout.shape) == 0);
}

static void read_file(int fd, size_t size, bool is_npy) {
  struct shs_stream stream = {.fd = fd};
  struct shs_storage storage = {0};
  require(lseek(fd, 0, SEEK_SET) == 0 && shs_stream_open(&stream) == 0);
  int status = is_npy ? shs_npy_read(&stream, &private_memory, &storage)
                      : shs_raw_read(&stream, size % SHS_TYPE_COUNT, &private_memory, &storage);
  if (shs_stream_close(&stream, status) == 0)
    require(shs_storage_bytes(&storage) < size);
  else
    require(status == -EBADMSG || status == -EOPNOTSUPP || status == -EPROTONOSUPPORT ||
            status == -ENODATA);
  shs_storage_release(&storage);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  parse_header(data, size);
  int fd = memfd_create("fuzzed", 0);
  require(write(fd, data, size) == (ssize_t)size);
  read_file(fd, size, true);
  read_file(fd, size, false);
  close(fd);
  return 0;
}
