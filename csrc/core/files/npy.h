/* NumPy's .npy files. */
#ifndef SHS_CORE_FILES_NPY_H
#define SHS_CORE_FILES_NPY_H

#include "core/files/elements.h"
#include "os/memory.h"

/* A damaged file gives -EBADMSG, an unknown version -EPROTONOSUPPORT, and a sound one that no
 * storage can hold gives -EOPNOTSUPP. */
int shs_npy_read(struct shs_stream *stream, const struct shs_placement *placement,
                 struct shs_storage *storage);
/* The stream has a path. -ESTALE if that was replaced since it was opened. */
int shs_npy_map(struct shs_stream *stream, enum shs_map_mode mode, struct shs_storage *storage);

/* Ask this before opening the stream, since that may wait for a reader or empty a file. */
int shs_npy_check_writable(const struct shs_storage *storage);
int shs_npy_write(struct shs_stream *stream, const struct shs_storage *storage);

#endif
