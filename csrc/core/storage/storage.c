#include "core/storage.h"

#include <inttypes.h>

#include "core/base/error.h"
#include "core/memory/kinds.h"
#include "core/storage/content.h"

int shs_storage_create(const struct shs_placement *placement, const struct shs_layout *layout,
                       struct shs_storage *storage) {
  int64_t count;
  size_t bytes;
  struct shs_memory *memory;
  int status = shs_layout_measure(layout, &count, &bytes);
  if (status < 0 || (status = shs_memory_create_measured(placement, layout, bytes, &memory)) < 0)
    return status;
  storage->layout = *layout;
  storage->memory = memory;
  storage->offset = 0;
  storage->readonly = storage->is_view = storage->is_streamed = false;
  storage->count = count;
  return 0;
}

int shs_storage_on(struct shs_memory *memory, size_t offset, const struct shs_layout *layout,
                   bool readonly, struct shs_storage *storage) {
  int64_t count;
  size_t bytes;
  if (shs_layout_measure(layout, &count, &bytes) < 0)
    return -EINVAL;
  if (offset > memory->bytes || bytes > memory->bytes - offset)
    return shs_fail(EINVAL, "%zu bytes at offset %zu do not fit in a memory of %zu bytes", bytes,
                    offset, memory->bytes);
  int status = shs_content_accept(layout->content, memory, offset);
  if (status < 0)
    return status;
  shs_zeroing_finish(memory);
  *storage = (struct shs_storage){
      .memory = shs_memory_retain(memory),
      .offset = offset,
      .count = count,
      .readonly = readonly || shs_memory_has(memory, SHS_MEMORY_READONLY),
      .is_view = bytes != memory->bytes,
      .layout = *layout,
  };
  return 0;
}

int shs_storage_wrap(void *data, const struct shs_layout *layout, void (*release)(void *context),
                     void *context, struct shs_storage *storage) {
  int64_t count;
  size_t bytes;
  int status = shs_layout_measure(layout, &count, &bytes);
  if (status < 0)
    return status;
  if (data == NULL && bytes > 0)
    return shs_fail(EINVAL, "pointer is NULL");
  struct shs_memory *memory;
  status = shs_memory_wrap(data, bytes, release, context, &memory);
  if (status < 0)
    return status;
  *storage = (struct shs_storage){.memory = memory, .count = count, .layout = *layout};
  return 0;
}

void shs_storage_release(struct shs_storage *storage) {
  struct shs_memory *memory = storage->memory;
  storage->memory = NULL;
  storage->count = 0;
  shs_memory_release(memory);
}

int shs_storage_check_writable(const struct shs_storage *storage) {
  return storage->readonly ? shs_fail(EROFS, "the storage is read-only") : 0;
}

bool shs_storage_same(const struct shs_storage *a, const struct shs_storage *b) {
  if (a->layout.type != b->layout.type || a->count != b->count)
    return false;
  if (a->memory == b->memory)
    return a->offset == b->offset;
  /* Two memories can wrap the same bytes, so addresses are compared, unless they are empty. */
  return a->count > 0 && a->memory->base + a->offset == b->memory->base + b->offset;
}

void shs_storage_view(const struct shs_storage *storage, struct shs_storage *view) {
  shs_zeroing_finish(storage->memory);
  *view = *storage;
  view->is_view = true;
  shs_memory_retain(view->memory);
}

void shs_storage_slice(const struct shs_storage *storage, int64_t first, int64_t rows,
                       struct shs_storage *view) {
  int64_t row_length = shs_storage_row_length(storage);
  shs_storage_view(storage, view);
  view->offset += (size_t)(first * row_length) * shs_storage_element_size(view);
  view->count = rows * row_length;
  view->layout.shape[0] = rows;
}

void shs_storage_row(const struct shs_storage *storage, int64_t row, struct shs_storage *view) {
  shs_storage_slice(storage, row, 1, view);
  if (view->layout.dims == 1)
    return;
  view->layout.dims--;
  memcpy(view->layout.shape, storage->layout.shape + 1, (SHS_MAX_DIMS - 1) * sizeof(int64_t));
  view->layout.shape[SHS_MAX_DIMS - 1] = 0;
}

int shs_storage_reshape(const struct shs_storage *storage, const struct shs_layout *layout,
                        struct shs_storage *view) {
  int64_t count;
  size_t bytes;
  int status = shs_layout_measure(layout, &count, &bytes);
  if (status < 0)
    return status;
  if (count != storage->count)
    return shs_fail(EINVAL, "size has %" PRId64 " elements, but the storage has %" PRId64, count,
                    storage->count);
  shs_storage_view(storage, view);
  view->layout = *layout;
  return 0;
}

int shs_storage_reinterpret(const struct shs_storage *storage, enum shs_type type,
                            struct shs_storage *view) {
  size_t size = shs_types[type].size, bytes = shs_storage_bytes(storage);
  if (bytes % size != 0)
    return shs_fail(EINVAL, "type %s does not divide the storage's size of %zu bytes",
                    shs_types[type].name, bytes);
  if (storage->offset % size != 0)
    return shs_fail(EINVAL, "type %s must be aligned to %zu bytes, but the view starts at byte %zu",
                    shs_types[type].name, size, storage->offset);
  struct shs_layout layout = storage->layout;
  int64_t *last = &layout.shape[layout.dims - 1];
  size_t last_bytes = (size_t)*last * shs_types[layout.type].size;
  layout.type = type;
  *last = (int64_t)(last_bytes / size);
  if (last_bytes % size != 0)
    layout = shs_flat_layout(type, (int64_t)(bytes / size));
  int status = shs_storage_on(storage->memory, storage->offset, &layout, storage->readonly, view);
  if (status < 0)
    return status;
  view->is_view = true;
  view->is_streamed = storage->is_streamed;
  return 0;
}

static int check_range(const struct shs_storage *storage, size_t offset, size_t bytes) {
  size_t total = shs_storage_bytes(storage);
  if (offset > total || bytes > total - offset)
    return shs_fail(EINVAL, "%zu bytes at offset %zu do not fit in a storage of %zu bytes", bytes,
                    offset, total);
  return 0;
}

int shs_storage_get_bytes(const struct shs_storage *storage, size_t offset, void *to,
                          size_t bytes) {
  int status = check_range(storage, offset, bytes);
  if (status < 0 || bytes == 0)
    return status;
  const char *from = shs_storage_data(storage) + offset;
  if (shs_storage_on_device(storage))
    return storage->memory->kind->device->copy(NULL, to, storage->memory, from, bytes);
  memmove(to, from, bytes);
  return 0;
}

int shs_storage_set_bytes(struct shs_storage *storage, size_t offset, const void *from,
                          size_t bytes) {
  int status = shs_storage_check_writable(storage);
  if (status == 0)
    status = check_range(storage, offset, bytes);
  if (status < 0 || bytes == 0)
    return status;
  char *to = shs_storage_data(storage) + offset;
  if (shs_storage_on_device(storage))
    return storage->memory->kind->device->copy(storage->memory, to, NULL, from, bytes);
  memmove(to, from, bytes);
  return 0;
}
