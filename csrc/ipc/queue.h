/* The shared bytes of a channel, and what is done to them under its locks.
 *
 * Messages are numbered by two events: those from `taken` up to `sent` are queued, each in the slot
 * of its number. Senders and receivers have a lock each, so a lone sender and a lone receiver never
 * contend. A message is queued, or taken, by the one store that advances an event. Before it moves
 * any hold, the lock's owner notes the message as `unfinished`; if it dies before the store, the
 * next owner drops that message. */
#ifndef SHS_IPC_QUEUE_H
#define SHS_IPC_QUEUE_H

#include "core/content.h"
#include "ipc/event.h"
#include "ipc/lock.h"
#include "ipc/slot.h"

struct shs_queue_end {
  struct shs_lock lock;
  _Atomic uint32_t unfinished; /* one more than the number of the last message begun */
  uint32_t last_seen;          /* for senders, a count of `taken` that spares them reading it */
  _Alignas(SHS_CACHE_LINE) struct shs_event done;
};

struct shs_queue {
  struct shs_content_header header;
  uint32_t capacity;
  uint32_t slot_count; /* a power of two, so that numbers can wrap */
  uint32_t slot_bytes;
  struct shs_queue_end senders, receivers;
  _Alignas(SHS_CACHE_LINE) uint8_t slots[];
};

static inline struct shs_queue *shs_queue_of(const struct shs_memory *memory) {
  return (struct shs_queue *)memory->base;
}

static inline struct shs_slot *shs_queue_slot(struct shs_queue *queue, uint32_t number) {
  size_t index = number & (queue->slot_count - 1);
  return (struct shs_slot *)(queue->slots + index * queue->slot_bytes);
}

/* The number of the next message to be sent, or taken. */
static inline uint32_t shs_queue_next(const struct shs_queue_end *end) {
  return shs_event_count(shs_event_read(&end->done));
}

static inline uint32_t shs_queue_length(const struct shs_queue *queue) {
  uint32_t taken = shs_queue_next(&queue->receivers);
  uint32_t length = shs_event_distance(taken, shs_queue_next(&queue->senders));
  return length < queue->capacity ? length : queue->capacity;
}

/* Takes an end's lock and repairs what a dead owner left: 0, -EINTR or -ETIMEDOUT. Even past the
 * deadline it waits a little, or a busy channel would seem full or empty to a poll. */
int shs_queue_lock(struct shs_memory *memory, struct shs_queue_end *end, int64_t deadline);
void shs_queue_unlock(struct shs_queue_end *end);
/* Gives back what a dead sender left, without waiting for the next sender. */
void shs_queue_tidy(struct shs_memory *memory);

/* With the senders' lock: 0, -EAGAIN if it is full, or -EPIPE. */
int shs_queue_push(struct shs_memory *memory, const struct shs_packed *packed, const void *message,
                   size_t length);
/* With the receivers' lock: -EAGAIN if it is empty. A message that is gone or damaged is dropped;
 * after any other failure it stays. */
int shs_queue_pop(struct shs_memory *memory, struct shs_parcel *parcel);
/* With the receivers' lock: drops the oldest message and its holds. */
void shs_queue_drop_oldest(struct shs_memory *memory);
/* With a lock that keeps its slot still: ties a message's holds to the channel. */
void shs_queue_adopt(struct shs_memory *memory, uint32_t number, const void *message,
                     size_t length);

#endif
