/* Storages that are not arrays, such as channels and locks. The layer that defines such a content
 * registers its operations here. Such a storage always covers the whole of its memory. */
#ifndef SHS_CORE_STORAGE_CONTENT_H
#define SHS_CORE_STORAGE_CONTENT_H

#include "core/storage.h"

/* Starts the shared bytes of every such storage. */
struct shs_content_header {
  char magic[8];
  uint32_t version;
  /* SHS_OS_ROBUST_FORMAT, for contents that have a lock: builds that differ cannot share. */
  uint32_t lock_bytes;
};

struct shs_content_ops {
  const char *name;
  struct shs_content_header header;
  size_t min_bytes;
  /* The rest may be NULL. `accept` checks what follows the header. */
  int (*accept)(struct shs_memory *memory);
  /* Makes what is to take the memory's place at `to`, where a copy of its bytes will not do. */
  int (*move)(struct shs_memory *memory, const struct shs_placement *to,
              struct shs_storage *successor);
  /* Runs as this process lets go of the memory. */
  void (*leave)(struct shs_memory *memory);
};

/* Called from a constructor. */
void shs_content_define(enum shs_content content, const struct shs_content_ops *ops);

/* Such as "storage" or "string list". */
const char *shs_content_name(enum shs_content content);
/* Checks that memory from outside is what a layout says: -EBADMSG, -EPROTONOSUPPORT for another
 * version, or -EOPNOTSUPP for another architecture. Any memory is an array. */
int shs_content_accept(enum shs_content content, struct shs_memory *memory, size_t offset);
/* Moves the unpublished memory of a storage that is not an array. A failure changes nothing. */
int shs_content_move(enum shs_content content, struct shs_memory *memory,
                     const struct shs_placement *to);

/* For contents. `image` is the finished bytes but for the header, which is filled in here. */
int shs_content_create(enum shs_content content, const struct shs_placement *placement, void *image,
                       size_t bytes, struct shs_storage *storage);

#endif
