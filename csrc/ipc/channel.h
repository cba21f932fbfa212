/* A bounded queue of encoded messages, for many senders and receivers, any of which may die at any
 * moment. A channel is a storage of content SHS_CHANNEL. Every call is thread-safe. */
#ifndef SHS_IPC_CHANNEL_H
#define SHS_IPC_CHANNEL_H

#include "core/storage.h"
#include "ipc/wait.h"

#define SHS_CHANNEL_DEFAULT_CAPACITY 64
#define SHS_CHANNEL_MAX_CAPACITY (1 << 24)

/* A received message. `bytes` points into this, or into memory that it holds. */
struct shs_incoming {
  const void *bytes;
  size_t length;
  struct shs_memory *spill;
  void *allocated;
  uint8_t room[4096];
};

/* Makes one that can be released. Receiving does this too. */
static inline void shs_incoming_init(struct shs_incoming *incoming) {
  incoming->spill = NULL;
  incoming->allocated = NULL;
}

/* The placement's method is SHS_HEAP or SHS_NAME. */
int shs_channel_create(const struct shs_placement *placement, int64_t capacity,
                       struct shs_storage *channel);

/* Queues a copy of a message that was encoded for SHS_KEEPER_PROCESS, and takes over its holds.
 * After a failure (-EINTR, -ETIMEDOUT, -EPIPE, no memory) they are still the caller's. */
int shs_channel_send(const struct shs_storage *channel, const void *message, size_t length,
                     struct shs_wait *wait);

/* Takes the oldest message. Its holds are then this process's, to be used up by decoding or
 * discarding it, and `incoming` must be released. Gives -EINTR, -ETIMEDOUT, -EPIPE once the channel
 * is closed and empty, or -ESTALE in the place of a message whose bytes were removed. */
int shs_channel_receive(const struct shs_storage *channel, struct shs_incoming *incoming,
                        struct shs_wait *wait);
void shs_incoming_release(struct shs_incoming *incoming);

/* Repeatable, and never blocks. */
void shs_channel_close(const struct shs_storage *channel);
bool shs_channel_is_closed(const struct shs_storage *channel);
int64_t shs_channel_length(const struct shs_storage *channel);
int64_t shs_channel_capacity(const struct shs_storage *channel);

#endif
