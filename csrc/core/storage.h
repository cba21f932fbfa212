/* A storage is a typed, shaped view of a memory. It is a plain value that owns one reference. */
#ifndef SHS_CORE_STORAGE_H
#define SHS_CORE_STORAGE_H

#include "core/memory.h"
#include "core/memory/zeroing.h"

struct shs_storage {
  struct shs_memory *memory; /* NULL once released */
  size_t offset;             /* in bytes */
  int64_t count;             /* 0 once released, so that a bounds check refuses every index */
  bool readonly;
  bool is_view;
  /* A hint that it is one piece of a write too large for the cache, so that copies into it should
   * use streaming stores. Its views inherit it. */
  bool is_streamed;
  struct shs_layout layout;
};

/* The address of the first element. Do not keep it: sharing by a new method moves the memory. */
static inline char *shs_storage_data(const struct shs_storage *storage) {
  shs_zeroing_finish(storage->memory);
  return storage->memory->base + storage->offset;
}

/* The same, for a caller who will keep it. The memory then refuses to move. */
static inline void *shs_storage_expose(const struct shs_storage *storage) {
  shs_memory_mark(storage->memory, SHS_MEMORY_EXPOSED);
  return shs_storage_data(storage);
}

static inline size_t shs_storage_element_size(const struct shs_storage *storage) {
  return shs_types[storage->layout.type].size;
}

static inline size_t shs_storage_bytes(const struct shs_storage *storage) {
  return (size_t)storage->count * shs_storage_element_size(storage);
}

static inline bool shs_storage_on_device(const struct shs_storage *storage) {
  return storage->memory->device != SHS_HOST;
}

/* The elements in one step along the first dimension. */
static inline int64_t shs_storage_row_length(const struct shs_storage *storage) {
  int64_t count = 1;
  for (int dim = 1; dim < storage->layout.dims; dim++)
    count *= storage->layout.shape[dim];
  return count;
}

int shs_storage_create(const struct shs_placement *placement, const struct shs_layout *layout,
                       struct shs_storage *storage);
/* A storage on part of `memory`, with a reference of its own. Layout and offset are untrusted:
 * -EINVAL unless they fit. It is a view unless it covers the whole, and read-only memory makes it
 * read-only. */
int shs_storage_on(struct shs_memory *memory, size_t offset, const struct shs_layout *layout,
                   bool readonly, struct shs_storage *storage);
/* Borrows foreign bytes. `release`, if given, runs when the last reference goes, and not after a
 * failure. `data` may be NULL if there are no elements. */
int shs_storage_wrap(void *data, const struct shs_layout *layout, void (*release)(void *context),
                     void *context, struct shs_storage *storage);
/* Releasing it again does nothing. */
void shs_storage_release(struct shs_storage *storage);

/* -EROFS for a read-only storage. */
int shs_storage_check_writable(const struct shs_storage *storage);
/* Whether both cover the same memory with the same type. */
bool shs_storage_same(const struct shs_storage *a, const struct shs_storage *b);

/* Views, each with a reference of its own. Rows count from 0, and the caller checks their range. */
void shs_storage_view(const struct shs_storage *storage, struct shs_storage *view);
void shs_storage_slice(const struct shs_storage *storage, int64_t first, int64_t rows,
                       struct shs_storage *view);
void shs_storage_row(const struct shs_storage *storage, int64_t row, struct shs_storage *view);
int shs_storage_reshape(const struct shs_storage *storage, const struct shs_layout *layout,
                        struct shs_storage *view);
/* The last dimension grows or shrinks with the element size. If that would not give a whole number,
 * the view is flat. */
int shs_storage_reinterpret(const struct shs_storage *storage, enum shs_type type,
                            struct shs_storage *view);

/* Copy raw bytes out of and into a storage on the host or a device, from its byte `offset`. */
int shs_storage_get_bytes(const struct shs_storage *storage, size_t offset, void *to, size_t bytes);
int shs_storage_set_bytes(struct shs_storage *storage, size_t offset, const void *from,
                          size_t bytes);

#endif
