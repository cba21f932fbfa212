/* Moving the elements of a storage through a stream. A file format adds only its header. */
#ifndef SHS_CORE_FILES_ELEMENTS_H
#define SHS_CORE_FILES_ELEMENTS_H

#include "core/files/stream.h"
#include "core/storage.h"

/* What a header says of the elements that follow it. */
struct shs_stored_array {
  struct shs_layout layout;
  bool big_endian, column_major;
  bool boolean; /* bytes that mean 1 unless they are 0 */
};

/* Makes a storage of the next elements. The layout is untrusted, so memory is taken only in
 * proportion to the bytes that are really there. A name appears only once it is complete. */
int shs_elements_read(struct shs_stream *stream, const struct shs_stored_array *array,
                      const struct shs_placement *placement, struct shs_storage *storage);
int shs_elements_write(struct shs_stream *stream, const void *header, size_t header_bytes,
                       const struct shs_storage *storage);

#endif
