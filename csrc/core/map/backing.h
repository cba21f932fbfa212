/* Memory that is a range of a file: of shs_file_kind if a path reaches it, of shs_fd_kind if only a
 * descriptor does, or a private mapping. */
#ifndef SHS_CORE_MAP_BACKING_H
#define SHS_CORE_MAP_BACKING_H

#include "core/map/pages.h"
#include "core/memory/escrow.h"

/* The state of such a memory. */
struct shs_backing {
  struct shs_escrow escrow; /* first; keeps `file` open for messages */
  struct shs_extent extent;
  struct shs_memory *pages;
  struct shs_os_handle file; /* if it is kept open */
  int32_t remover;           /* the process that removes the path when it lets go, or 0 */
  char path[];               /* empty if there is none */
};

/* Makes a memory on an extent of `file`, with a path or NULL. Memories on the same extent
 * share one mapping, but each is moved separately by shs_share. With `keep`, success takes over
 * `file`. Sets no message. */
int shs_backing_make(const struct shs_extent *extent, const char *path, struct shs_os_handle file,
                     uint64_t file_bytes, bool keep, struct shs_memory **memory);
/* A counted reference to such a memory, if the process can have one without opening the file. */
struct shs_memory *shs_backing_find(const struct shs_extent *extent, const char *path);
/* The `destroy` of all three kinds. */
void shs_backing_destroy(struct shs_memory *memory);

/* NULL for memory of any other kind. */
struct shs_backing *shs_backing_of(const struct shs_memory *memory);
/* Undoes `keep`, for a memory that has not been given out. */
void shs_backing_give_back_file(const struct shs_memory *memory);
/* The descriptor that the memory keeps; -EINVAL if it has none. */
int shs_backing_fd(const struct shs_memory *memory);
/* Writes part of a shared mapping to its disk. Other memory has nothing to write. */
int shs_backing_flush(const struct shs_memory *memory, size_t offset, size_t bytes);

/* Backs an extent with pages, so that touching it cannot fault. The file has `allocated` bytes of
 * them already, and messages call it `what`. */
int shs_file_reserve(struct shs_os_handle file, const struct shs_extent *extent, uint64_t allocated,
                     const char *what);
/* Opens a path, provided that it still leads to that file: otherwise -ESTALE. */
int shs_file_open_same(const char *path, int flags, const struct shs_file_id *id,
                       struct shs_os_handle *file, struct shs_file_facts *facts);
/* -ESTALE unless the memory's path still leads to its file. */
int shs_backing_check_path(const struct shs_memory *memory);
/* Removes a path, unless another file has taken its place. Sets no message. */
int shs_file_remove_same(const char *path, const struct shs_file_id *file);

#endif
