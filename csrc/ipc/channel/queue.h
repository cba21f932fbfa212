/* What is done to a channel under its locks.
 *
 * A message is queued, or taken, by the one store that advances an event. Before it moves any hold,
 * the lock's owner notes the message as `unfinished`; if it dies before the store, the next owner
 * drops that message. */
#ifndef SHS_IPC_CHANNEL_QUEUE_H
#define SHS_IPC_CHANNEL_QUEUE_H

#include "ipc/channel.h"
#include "ipc/channel/layout.h"

/* Takes an end's lock and repairs what a dead owner left: 0, -EINTR or -ETIMEDOUT. It waits for
 * half a second even if the deadline has passed. Otherwise a call with a timeout of 0 would fail
 * merely because another process was in the middle of its own. */
int shs_queue_lock(struct shs_memory *memory, struct shs_queue_end *end, int64_t deadline);
void shs_queue_unlock(struct shs_queue_end *end);
/* Drops the half-sent message of a dead sender, if there is one. Receivers call it, since another
 * sender may never come. */
void shs_queue_tidy(struct shs_memory *memory);

/* With the senders' lock: 0, -EAGAIN if it is full, -EMSGSIZE if it must be spilled, or -EPIPE. */
int shs_queue_push(struct shs_memory *memory, const struct shs_entry *message);
/* With the receivers' lock: -EAGAIN if it is empty. A message that is gone or damaged is dropped;
 * after any other failure it stays. */
int shs_queue_pop(struct shs_memory *memory, struct shs_incoming *incoming);
/* With the receivers' lock: drops the oldest message and its holds. */
void shs_queue_drop_oldest(struct shs_memory *memory);
/* With the senders' lock: how many bytes the arena has free. */
size_t shs_queue_arena_room(struct shs_queue *queue);

#endif
