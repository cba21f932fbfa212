/* Names as a kind of memory. */
#include "core/base/error.h"
#include "core/memory/kinds.h"
#include "core/name/linux/internal.h"

int shs_name_open_now(const char *name, struct shs_memory **memory, struct shs_view *view) {
  struct shs_segment_file file;
  int status = shs_segment_open(name, &file);
  if (status != 0 || (status = shs_name_attach(&file, memory)) != 0)
    return status;
  const struct shs_held_segment *segment = shs_name_segment(*memory);
  status = shs_segment_view(name, segment->header, shs_segment_trailer_of(segment), segment->bytes,
                            view);
  if (status < 0)
    shs_memory_release(*memory);
  return status;
}

int shs_name_unlink(const char *name) {
  struct shs_segment_file file;
  int status = shs_name_check(&name);
  if (status < 0 || (status = shs_segment_open(name, &file)) < 0)
    return status;
  status = shs_segment_remove(&file);
  shs_segment_close(&file);
  return status;
}

const char *shs_name_of(const struct shs_memory *memory) {
  return memory->kind == &shs_name_kind ? shs_name_segment(memory)->name
                                        : shs_pytorch_name_of(memory);
}

bool shs_name_persists(const struct shs_memory *memory) {
  return memory->kind == &shs_name_kind &&
         (shs_name_segment(memory)->header->flags & SHS_SEGMENT_PERSISTS) != 0;
}

bool shs_name_is_last(const struct shs_memory *memory) {
  return memory->kind == &shs_name_kind && shs_segment_unlock(shs_name_segment(memory));
}

int shs_name_spill(const struct shs_memory *queue, const void *message, size_t length,
                   struct shs_memory **spill) {
  (void)queue;
  struct shs_placement placement = {.method = SHS_NAME, .contents = message};
  struct shs_layout layout = shs_flat_layout(SHS_UINT8, (int64_t)length);
  return shs_memory_create(&placement, &layout, spill);
}

void shs_name_drop_queued(const struct shs_memory *queue, uint32_t tag) {
  if (queue->kind == &shs_name_kind &&
      (shs_name_segment(queue)->header->flags & SHS_SEGMENT_KEEPS_OTHERS))
    shs_segment_drop_queued(shs_name_segment(queue)->inode, &tag);
}

const struct shs_kind shs_name_kind = {
    .method = SHS_NAME,
    .create = shs_name_create,
    .destroy = shs_name_destroy,
    .refer = shs_name_refer,
    .resolve = shs_name_resolve,
    .peek = shs_name_peek,
    .discard = shs_name_discard,
    .transfer = shs_name_transfer,
    .count = shs_name_count,
};
