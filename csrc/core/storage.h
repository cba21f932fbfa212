/* A storage is a typed, shaped view of a memory. It is a plain value that owns one reference. */
#ifndef SHS_CORE_STORAGE_H
#define SHS_CORE_STORAGE_H

#include "core/memory.h"

struct shs_storage {
  struct shs_memory *memory; /* NULL once released */
  size_t offset;             /* in bytes */
  int64_t count;
  bool readonly;
  bool is_view;
  struct shs_layout layout;
};

/* Not to be kept: sharing by a new method moves the memory. */
static inline char *shs_storage_data(const struct shs_storage *storage) {
  return storage->memory->base + storage->offset;
}

static inline size_t shs_storage_bytes(const struct shs_storage *storage) {
  return (size_t)storage->count * shs_types[storage->layout.type].size;
}

int shs_storage_create(const struct shs_placement *placement, const struct shs_layout *layout,
                       struct shs_storage *storage);
/* A storage on part of `memory`, with a reference of its own. Layout and offset are untrusted:
 * -EINVAL unless they fit. It is a view unless it covers the whole, and read-only memory makes it
 * read-only. */
int shs_storage_on(struct shs_memory *memory, size_t offset, const struct shs_layout *layout,
                   bool readonly, struct shs_storage *storage);
/* Repeatable. */
void shs_storage_release(struct shs_storage *storage);

/* Copy raw bytes out of and into a storage on the host or a device, from its byte `offset`. */
int shs_storage_get_bytes(const struct shs_storage *storage, size_t offset, void *to, size_t bytes);
int shs_storage_set_bytes(struct shs_storage *storage, size_t offset, const void *from,
                          size_t bytes);

#endif
