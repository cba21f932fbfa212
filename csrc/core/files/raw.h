/* The raw form of Torch7 and PyTorch: a little-endian int64 count, then the elements. */
#ifndef SHS_CORE_FILES_RAW_H
#define SHS_CORE_FILES_RAW_H

#include "core/files/elements.h"

int shs_raw_read(struct shs_stream *stream, enum shs_type type,
                 const struct shs_placement *placement, struct shs_storage *storage);
int shs_raw_write(struct shs_stream *stream, const struct shs_storage *storage);

#endif
