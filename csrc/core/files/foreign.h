/* Files that an add-on reads, so that a refusal can name the right call. */
#ifndef SHS_CORE_FILES_FOREIGN_H
#define SHS_CORE_FILES_FOREIGN_H

#include "core/files/stream.h"

#define SHS_FOREIGN_START_BYTES 8

struct shs_foreign {
  const char *advice; /* what it is and what reads it; NULL for any other file */
  bool container;     /* a zip or gzip file, which may well hold a .npy */
  bool certain;       /* the evidence goes beyond the first eight bytes */
};

/* `start` is what the stream gave first, padded with zeros. The stream does not move, so more than
 * that is looked at only in a regular file that has a path. */
struct shs_foreign shs_foreign_identify(const struct shs_stream *stream,
                                        const uint8_t start[static SHS_FOREIGN_START_BYTES]);

#endif
