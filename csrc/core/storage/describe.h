/* A storage in one line of text. */
#ifndef SHS_CORE_STORAGE_DESCRIBE_H
#define SHS_CORE_STORAGE_DESCRIBE_H

#include "core/storage.h"

#define SHS_DESCRIPTION_BYTES 512

/* As in "shstore float32[2x3] (heap) {1, 2, 3, 4, 5, 6}". */
void shs_storage_describe(const struct shs_storage *storage, char text[SHS_DESCRIPTION_BYTES]);

#endif
