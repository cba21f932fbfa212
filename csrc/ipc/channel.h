/* A bounded queue of encoded messages, for many senders and receivers, any of which may die at any
 * moment. A channel is a storage of content SHS_CHANNEL. Every call is thread-safe. */
#ifndef SHS_IPC_CHANNEL_H
#define SHS_IPC_CHANNEL_H

#include "core/message/incoming.h"
#include "ipc/receiver.h"

#define SHS_CHANNEL_DEFAULT_CAPACITY 64
#define SHS_CHANNEL_MAX_CAPACITY (1 << 24)

/* A message that was taken off a channel. */
struct shs_receipt {
  struct shs_incoming incoming;
  const struct shs_memory *channel;
  /* Set when it is put back: the pid that did so, and the next in that list. */
  int32_t receiver;
  struct shs_receipt *_Atomic next;
};

/* The placement's method is SHS_HEAP or SHS_NAME. */
int shs_channel_create(const struct shs_placement *placement, int64_t capacity,
                       struct shs_storage *channel);

/* Queues a copy of a message that was encoded for SHS_KEEPER_PROCESS, and takes over its holds.
 * After a failure (-EINTR, -ETIMEDOUT, -EPIPE, no memory) they are still the caller's. */
int shs_channel_send(const struct shs_storage *channel, const void *message, size_t length,
                     struct shs_wait *wait);

/* Waits until a send would not have to, unless another sender is quicker. It fails as one does. */
int shs_channel_await_room(const struct shs_storage *channel, struct shs_wait *wait);

/* Takes the oldest message, which is then to be committed or put back. Gives -EINTR, -ETIMEDOUT,
 * -EPIPE once the channel is closed and empty, or -ESTALE in the place of a message whose bytes
 * were removed. */
int shs_channel_receive(const struct shs_storage *channel, struct shs_receipt **receipt,
                        struct shs_wait *wait);
/* Commits the message, and frees the receipt. */
void shs_channel_commit(struct shs_receipt *receipt);
/* Makes it the next that this process receives. If the process lets go of the channel first, the
 * message is sent again. Call it while the channel's memory is still held. It cannot fail. */
void shs_channel_put_back(struct shs_receipt *receipt);

/* Closing again is harmless. It never blocks. */
void shs_channel_close(const struct shs_storage *channel);
bool shs_channel_is_closed(const struct shs_storage *channel);
int64_t shs_channel_length(const struct shs_storage *channel);
int64_t shs_channel_capacity(const struct shs_storage *channel);

extern const struct shs_source shs_channel_source;

#endif
