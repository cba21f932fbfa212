/* Storages that are mappings of a caller's file. */
#ifndef SHS_CORE_MAP_H
#define SHS_CORE_MAP_H

#include "core/storage.h"
#include "os/memory.h"

/* As a count: as many elements as the file has after the offset. */
#define SHS_MAP_REST (-1)

struct shs_map_request {
  const char *path; /* NULL to map a duplicate of `fd` */
  int fd;
  enum shs_map_mode mode;
  enum shs_type type;
  uint64_t offset; /* a multiple of the element size */
  int64_t count;
  /* A missing file is made when the mode is shared and there is a count, unless `existing`. */
  bool existing;
  bool exclusive; /* the file must be new */
  bool unlink;    /* the path is removed once it is mapped */
  bool keep_fd;
  bool shm; /* the path is a POSIX shared-memory name, which its creator removes */
};

/* -EINVAL if the request contradicts itself, whatever the file. */
int shs_map_check(const struct shs_map_request *request);
/* Gives a flat storage. A failure leaves no new file, and an old one at its old size. */
int shs_map(const struct shs_map_request *request, struct shs_storage *storage);

#endif
