#include "core/files/raw.h"

#include "core/base/error.h"
#include "core/files/foreign.h"
#include "core/files/npy_header.h"

/* The raw form has no signature, so the start of another file may pass for a count that fits. A
 * file that ends with those elements is taken for raw, whatever they look like. */
static bool goes_on_after(struct shs_stream *stream, const struct shs_layout *layout) {
  int64_t count;
  size_t bytes;
  return shs_layout_measure(layout, &count, &bytes) == 0 && shs_stream_holds(stream, bytes + 1) > 0;
}

int shs_raw_read(struct shs_stream *stream, enum shs_type type,
                 const struct shs_placement *placement, struct shs_storage *storage) {
  struct shs_stored_array array = {.layout = shs_flat_layout(type, 0)};
  int64_t *count = &array.layout.shape[0];
  int status = shs_stream_read(stream, count, sizeof *count, "element count");
  if (status < 0)
    return status;
  if (memcmp(count, SHS_NPY_MAGIC, sizeof SHS_NPY_MAGIC - 1) == 0)
    return shs_fail(EBADMSG, "this is a .npy file: use shstore.load");

  struct shs_foreign foreign = shs_foreign_identify(stream, (const uint8_t *)count);
  bool refused = foreign.certain && goes_on_after(stream, &array.layout);
  status = refused ? -EBADMSG : shs_elements_read(stream, &array, placement, storage);
  if (status == -EBADMSG && foreign.advice != NULL)
    return shs_fail(EBADMSG, "%s", foreign.advice);
  return status;
}

int shs_raw_write(struct shs_stream *stream, const struct shs_storage *storage) {
  return shs_elements_write(stream, &storage->count, sizeof storage->count, storage);
}
