#include "core/name/segment.h"

#include <inttypes.h>
#include <string.h>

#include "core/base/error.h"

static const char magic[8] = "shstore";

void shs_segment_format(struct shs_segment_header *header, struct shs_segment_trailer *trailer,
                        const struct shs_view *view, size_t bytes) {
  const struct shs_layout *layout = &view->layout;
  atomic_init(&header->count, 1);
  header->version = SHS_SEGMENT_VERSION;
  memcpy(header->magic, magic, sizeof magic);
  header->bytes = bytes;
  header->content = layout->content;
  header->type = layout->type;
  header->dims = layout->dims;
  header->readonly = view->readonly;
  trailer->offset = view->offset;
  memcpy(trailer->shape, layout->shape, layout->dims * sizeof *layout->shape);
}

int shs_segment_recognise(const char *name, const struct shs_segment_header *header) {
  if (memcmp(header->magic, magic, sizeof magic) != 0)
    return shs_fail(EINVAL, "the shared memory named '%s' was not made by shstore", name);
  if (header->version != SHS_SEGMENT_VERSION) {
    shs_error_set("the name '%s'", name);
    return shs_fail_version(shs_error_message(), header->version, SHS_SEGMENT_VERSION);
  }
  return 0;
}

int shs_segment_check_size(const char *name, const struct shs_segment_header *header,
                           uint64_t size) {
  if (header->bytes <= INT64_MAX / 2 && shs_segment_size(header->bytes) <= size)
    return 0;
  return shs_fail(EBADMSG,
                  "the name '%s' was cut short: %" PRIu64 " bytes are left, too few for %" PRIu64
                  " bytes of data",
                  name, size, header->bytes);
}

int shs_segment_view(const char *name, const struct shs_segment_header *header,
                     const struct shs_segment_trailer *trailer, uint64_t bytes,
                     struct shs_view *view) {
  int64_t count;
  size_t measured;
  *view = (struct shs_view){
      .layout = {.content = header->content, .type = header->type, .dims = header->dims},
      .offset = trailer->offset,
      .readonly = header->readonly != 0};
  memcpy(view->layout.shape, trailer->shape, sizeof view->layout.shape);
  if (shs_layout_measure(&view->layout, &count, &measured) < 0 || measured > bytes ||
      view->offset > bytes - measured || (view->layout.content != SHS_ARRAY && measured != bytes))
    return shs_fail(EBADMSG, "the name '%s' is damaged: its type and shape do not fit its size",
                    name);
  return 0;
}

int shs_segment_count(_Atomic uint32_t *count, int change) {
  uint32_t before = *count;
  do {
    if (change < 0 && before == 0)
      return shs_fail(EINVAL, "decref without an outstanding incref");
    if (change > 0 && before == INT32_MAX)
      return shs_fail(EOVERFLOW, "a name can have at most %d increfs", INT32_MAX);
  } while (!atomic_compare_exchange_weak(count, &before, before + (uint32_t)change));
  return 0;
}
