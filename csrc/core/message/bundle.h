/* A bundle is the message that C and Lua both understand: some bytes and a list of storages. Lua
 * sees a string when there are no storages, and otherwise the list { bytes, storage, ... }. From
 * Lua, the bytes may be left out of the list, and a storage may come alone. */
#ifndef SHS_CORE_MESSAGE_BUNDLE_H
#define SHS_CORE_MESSAGE_BUNDLE_H

#include "core/message.h"

struct shs_bundle {
  const void *bytes; /* inside the message that it was read from */
  size_t length;
  struct shs_storage *storages;
  size_t storage_count;
};

/* Replaces what `message` held. `custody` is as for shs_message_finish. One storage with NULL for
 * `bytes` goes alone. */
int shs_bundle_write(struct shs_buffer *message, const void *bytes, size_t length,
                     const struct shs_storage *const storages[], size_t storage_count,
                     const struct shs_custody *custody);

/* Uses up the message's holds. One of another shape gives -ENOMSG, and keeps them. */
int shs_bundle_read(const void *message, size_t length, const struct shs_descriptors *descriptors,
                    struct shs_bundle *bundle);
/* Releases the storages and frees their list. */
void shs_bundle_release(struct shs_bundle *bundle);

#endif
