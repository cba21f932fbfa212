#include "core/files/raw.h"

#include "core/error.h"
#include "core/files/npy_header.h"

int shs_raw_read(struct shs_stream *stream, enum shs_type type,
                 const struct shs_placement *placement, struct shs_storage *storage) {
  struct shs_stored_array array = {.layout = shs_flat_layout(type, 0)};
  int64_t *count = &array.layout.shape[0];
  int status = shs_stream_read(stream, count, sizeof *count, "element count");
  if (status < 0)
    return status;
  if (memcmp(count, SHS_NPY_MAGIC, sizeof SHS_NPY_MAGIC - 1) == 0)
    return shs_fail(EBADMSG, "this is a .npy file: use shstore.load");
  return shs_elements_read(stream, &array, placement, storage);
}

int shs_raw_write(struct shs_stream *stream, const struct shs_storage *storage) {
  return shs_elements_write(stream, &storage->count, sizeof storage->count, storage);
}
