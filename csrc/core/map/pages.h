/* The mappings of files, which memories share so that the same pages are not mapped twice. */
#ifndef SHS_CORE_MAP_PAGES_H
#define SHS_CORE_MAP_PAGES_H

#include "core/memory.h"
#include "os/file.h"
#include "os/memory.h"

/* A range of a file, and how it is mapped. */
struct shs_extent {
  struct shs_file_id file;
  uint64_t offset, bytes;
  enum shs_map_mode mode;
  bool is_anonymous; /* the file was made for a storage, and is not a caller's */
};

/* Both give a counted reference to a mapping that covers the extent. Finding gives NULL if the
 * process has none, as always for a private extent. Getting then maps `file`, which had
 * `file_bytes` when it was opened, and sets no message. */
struct shs_memory *shs_pages_find(const struct shs_extent *extent);
int shs_pages_get(const struct shs_extent *extent, struct shs_os_handle file, uint64_t file_bytes,
                  struct shs_memory **pages);

/* Where the byte at that offset of the file is. */
char *shs_pages_address(const struct shs_memory *pages, uint64_t offset);

#endif
