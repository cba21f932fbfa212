/* The shared bytes of a channel. docs/formats/objects.md gives the offsets.
 *
 * One event counts the messages sent, and another those received. The messages whose numbers lie
 * between the two counts are queued, each in the slot for its number. Senders and receivers have
 * separate locks, so one sender and one receiver never contend. */
#ifndef SHS_IPC_CHANNEL_LAYOUT_H
#define SHS_IPC_CHANNEL_LAYOUT_H

#include "core/storage/content.h"
#include "ipc/event.h"
#include "ipc/lock.h"
#include "ipc/slot.h"

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the other side polls `done` */
struct shs_queue_end {
  struct shs_lock lock;
  _Atomic uint32_t unfinished; /* one more than the number of the last message begun */
  uint32_t last_seen;          /* senders only: the receivers' count when it was last read */
  _Atomic uint32_t arena_tail; /* senders only */
  _Alignas(SHS_CACHE_LINE) struct shs_event done;
};

struct shs_queue {
  struct shs_content_header header;
  uint32_t capacity;
  uint32_t slot_count, arena_bytes; /* powers of two, so that counts can wrap */
  struct shs_queue_end senders, receivers;
  struct shs_slot slots[]; /* and then the arena */
};

static inline struct shs_queue *shs_queue_of(const struct shs_memory *memory) {
  return (struct shs_queue *)memory->base;
}

static inline struct shs_slot *shs_queue_slot(struct shs_queue *queue, uint32_t number) {
  return &queue->slots[number & (queue->slot_count - 1)];
}

static inline struct shs_arena shs_queue_arena(struct shs_queue *queue) {
  return (struct shs_arena){(uint8_t *)&queue->slots[queue->slot_count], queue->arena_bytes,
                            &queue->senders.arena_tail};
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

#endif
