/* A stored message lies in a shared object, its *owner*: a channel, a topic or a dictionary. Its
 * holds last until it is dropped or the owner goes, where their kind can tie the two together (see
 * SHS_KEEPER_QUEUE). Any number of readers may open it meanwhile.
 *
 * An owner survives kills by noting a message as unfinished before it keeps or drops it. Whoever
 * finds that note after a death drops the message. */
#ifndef SHS_CORE_MESSAGE_STORED_H
#define SHS_CORE_MESSAGE_STORED_H

#include "core/message/incoming.h"

/* Ties the holds of a message to `owner`. `tag` tells it from the owner's other messages. */
static inline void shs_stored_keep(struct shs_memory *owner, uint32_t tag, const void *message,
                                   size_t length) {
  struct shs_custody custody = {.keeper = SHS_KEEPER_QUEUE, .queue = owner, .tag = tag};
  (void)shs_message_transfer(message, length, &custody);
}

/* Unties them, for a message that is moving to another owner. */
static inline void shs_stored_loosen(const void *message, size_t length) {
  (void)shs_message_transfer(message, length, &(struct shs_custody){.keeper = SHS_KEEPER_MESSAGE});
}

/* Drops its holds. Repeatable. Readers keep what they have opened. */
static inline void shs_stored_drop(const void *message, size_t length) {
  (void)shs_message_discard(message, length);
}

/* For a message whose bytes cannot be read: drops the holds that are tied to the owner. It is slow.
 * The others last as long as their sender. */
void shs_stored_drop_tagged(struct shs_memory *owner, uint32_t tag);

/* Opens the storages of a reader's own copy of a stored message, and leaves every hold as it is.
 * The copy is then read and committed as any incoming message is. A failure aborts it. -ESTALE may
 * mean that the message was dropped after it was copied, so look at the owner again. */
int shs_stored_open(struct shs_incoming *copy);

/* For `before_destroy`: whether nobody else has the owner, or can get it. Its messages should then
 * be dropped, since the holds that are not tied to it would last as long as their senders. */
bool shs_stored_is_last_holder(const struct shs_memory *owner);

#endif
