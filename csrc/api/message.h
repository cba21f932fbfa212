/* The messages of shstore.h, which channels and topics both carry. */
#ifndef SHS_API_MESSAGE_H
#define SHS_API_MESSAGE_H

#include "api/object.h"
#include "core/message/bundle.h"
#include "ipc/channel.h"

struct shstore_message {
  /* What came: a channel's receipt, or else a copy of a topic's message. */
  struct shs_receipt *receipt;
  struct shs_incoming copy;
  uint64_t number;

  const void *bytes; /* inside what came */
  size_t length;
  struct shs_buffer parts; /* if it was received as a value */
  shstore_storage **objects, *only_object;
  size_t object_count;
};

static inline struct shs_incoming *shs_api_incoming(shstore_message *message) {
  return message->receipt != NULL ? &message->receipt->incoming : &message->copy;
}

/* Both set `*message`. `begin` makes an empty one, to receive into. `end` passes `status` on, and
 * after a failure releases the message and leaves NULL. */
int shs_api_begin_message(shstore_message **message);
int shs_api_end_message(int status, shstore_message **message);
/* Finds the bytes and the objects in what came. */
int shs_api_unpack(shstore_message *message);
/* Makes its objects: those of a bundle in their order or, with NULL, all that came by index. */
int shs_api_take_objects(shstore_message *message, size_t count, struct shs_bundle *bundle);

/* Each receives a message that has yet to be unpacked. A failure leaves NULL. */
int shs_api_channel_take(shstore_channel *channel, double timeout, shstore_message **message);
int shs_api_topic_take(shstore_topic *topic, double timeout, shstore_message **message);
int shs_api_topic_take_latest(shstore_topic *topic, shstore_message **message);

/* A message on its way out, with the buffers that it lies in. */
struct shs_api_encoded {
  struct shs_buffer bytes, memories;
  struct shs_outgoing message;
};

/* Checks a caller's arguments, and encodes them for SHS_KEEPER_PROCESS. One object with NULL for
 * `bytes` goes alone. Free it whether or not this fails. */
int shs_api_encode_bundle(struct shs_api_encoded *encoded, const void *bytes, size_t length,
                          const shstore_object *const objects[], size_t count);
void shs_api_encoded_free(struct shs_api_encoded *encoded);

/* Each waits on through signals, and aborts the message if it fails. `number` may be NULL. */
int shs_api_channel_put(shstore_channel *channel, const struct shs_outgoing *message,
                        struct shs_wait *wait);
int shs_api_topic_put(shstore_topic *topic, const struct shs_outgoing *message, uint64_t *number);

#endif
