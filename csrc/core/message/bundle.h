/* A bundle is the message that C and Lua both understand: some bytes and a list of storages. Lua
 * sees a string when there are no storages, and otherwise the list { bytes, storage, ... }. From
 * Lua, the bytes may be left out of the list, and a storage may come alone. */
#ifndef SHS_CORE_MESSAGE_BUNDLE_H
#define SHS_CORE_MESSAGE_BUNDLE_H

#include "core/message/incoming.h"

/* What was read from an incoming message. It lasts as long as that does. */
struct shs_bundle {
  const void *bytes;
  size_t length, storage_count;
  /* The storages that shs_bundle_next has yet to give. */
  struct shs_reader list;
};

/* Replaces what `message` held. The arguments from `custody` on are those of shs_message_finish.
 * One storage with NULL for `bytes` goes alone. */
int shs_bundle_write(struct shs_buffer *message, const void *bytes, size_t length,
                     const struct shs_storage *const storages[], size_t storage_count,
                     const struct shs_custody *custody, struct shs_buffer *memories,
                     struct shs_outgoing *outgoing);

/* Opens the message's storages. One of another shape gives -ENOMSG, and opens nothing. */
int shs_bundle_read(struct shs_incoming *incoming, struct shs_bundle *bundle);
/* The next of its `storage_count` storages, which is the message's own. */
const struct shs_storage *shs_bundle_next(const struct shs_incoming *incoming,
                                          struct shs_bundle *bundle);

#endif
