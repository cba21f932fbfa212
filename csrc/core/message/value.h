/* Plain Lua values in messages, as the flat lists of shstore.h, for hosts that have no Lua. */
#ifndef SHS_CORE_MESSAGE_VALUE_H
#define SHS_CORE_MESSAGE_VALUE_H

#include "core/message/incoming.h"
#include "shstore.h"

/* Appends the one value that `parts` spell to a message's body; -EINVAL if they spell none. */
int shs_value_write(struct shs_buffer *message, const shstore_value parts[], size_t count,
                    size_t object_count);

/* Appends the parts of a message's value to `parts`, and opens its storages. Strings point into the
 * message. One with code gives -EPERM, one with another value that only Lua can make gives -ENOMSG,
 * and neither opens anything. */
int shs_value_read(struct shs_incoming *incoming, struct shs_buffer *parts);

#endif
