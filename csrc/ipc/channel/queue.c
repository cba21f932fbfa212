#include "ipc/channel/queue.h"

#include "core/base/error.h"
#include "os/assert.h"
#include "os/probe.h"

/* The shortest wait for a lock. Its owner may be queued for a CPU behind many other processes. */
#define SHORTEST_LOCK_WAIT (10 * SHS_WAIT_SLICE)

static const struct shs_custody this_process = {.keeper = SHS_KEEPER_PROCESS};

static void mark_unfinished(struct shs_queue_end *end, uint32_t mark) {
  SHS_ASSERT(shs_lock_is_held_here(&end->lock));
  SHS_STEP("channel.marking");
  atomic_store_explicit(&end->unfinished, mark, memory_order_relaxed);
  SHS_STEP("channel.marked");
}

static bool is_unfinished(const struct shs_queue_end *end) {
  return atomic_load_explicit(&end->unfinished, memory_order_relaxed) == shs_queue_next(end) + 1;
}

static void drop_holds(struct shs_memory *memory, uint32_t number) {
  struct shs_queue *queue = shs_queue_of(memory);
  shs_slot_drop(shs_queue_slot(queue, number), shs_queue_arena(queue), memory, number);
}

void shs_queue_drop_oldest(struct shs_memory *memory) {
  struct shs_queue_end *receivers = &shs_queue_of(memory)->receivers;
  uint32_t number = shs_queue_next(receivers);
  mark_unfinished(receivers, number + 1);
  drop_holds(memory, number);
  SHS_STEP("channel.dropped");
  shs_event_advance(&receivers->done);
}

static void repair(struct shs_memory *memory, struct shs_queue_end *end) {
  struct shs_queue *queue = shs_queue_of(memory);
  if (!is_unfinished(end))
    return;
  if (end == &queue->senders) {
    drop_holds(memory, shs_queue_next(end));
    mark_unfinished(end, 0);
  } else {
    shs_queue_drop_oldest(memory);
    shs_event_wake_one(&end->done);
  }
}

static int contend(struct shs_lock *lock, int64_t deadline) {
  int64_t earliest = shs_os_now() + SHORTEST_LOCK_WAIT;
  if (deadline >= earliest)
    return shs_lock_acquire(lock, deadline);
  int status;
  while ((status = shs_lock_acquire(lock, earliest)) == -EINTR) {
  }
  return status;
}

int shs_queue_lock(struct shs_memory *memory, struct shs_queue_end *end, int64_t deadline) {
  int status = shs_lock_acquire(&end->lock, 0);
  if (status == -ETIMEDOUT)
    status = contend(&end->lock, deadline);
  if (status == SHS_OWNER_DIED)
    repair(memory, end);
  return status < 0 ? status : 0;
}

void shs_queue_unlock(struct shs_queue_end *end) {
  (void)shs_lock_release(&end->lock);
}

void shs_queue_tidy(struct shs_memory *memory) {
  struct shs_queue_end *senders = &shs_queue_of(memory)->senders;
  if (is_unfinished(senders) && shs_lock_acquire(&senders->lock, 0) >= 0) {
    repair(memory, senders);
    shs_queue_unlock(senders);
  }
}

size_t shs_queue_arena_room(struct shs_queue *queue) {
  uint32_t oldest = shs_queue_next(&queue->receivers);
  bool is_empty = oldest == shs_queue_next(&queue->senders);
  return shs_arena_room(shs_queue_arena(queue), is_empty ? NULL : shs_queue_slot(queue, oldest));
}

static bool has_room(struct shs_queue *queue, uint32_t number) {
  if (shs_event_distance(queue->senders.last_seen, number) >= queue->capacity)
    queue->senders.last_seen = shs_queue_next(&queue->receivers);
  return shs_event_distance(queue->senders.last_seen, number) < queue->capacity;
}

int shs_queue_push(struct shs_memory *memory, const struct shs_entry *message) {
  struct shs_queue *queue = shs_queue_of(memory);
  SHS_ASSERT(shs_lock_is_held_here(&queue->senders.lock));
  uint32_t sent = shs_event_read(&queue->senders.done), number = shs_event_count(sent);
  if (sent & SHS_EVENT_CLOSED)
    return -EPIPE;
  if (!has_room(queue, number))
    return -EAGAIN;
  if (shs_entry_needs_arena(message) && message->length > shs_queue_arena_room(queue))
    return -EMSGSIZE;
  struct shs_slot *slot = shs_queue_slot(queue, number);
  shs_slot_fill(slot, shs_queue_arena(queue), message);
  mark_unfinished(&queue->senders, number + 1);
  shs_slot_keep(slot, memory, number, message->bytes, message->length);
  SHS_STEP("channel.adopted");
  if (shs_event_advance_if_open(&queue->senders.done)) {
    SHS_STEP("channel.sent");
    return 0;
  }
  (void)shs_message_transfer(message->bytes, message->length, &this_process);
  shs_slot_transfer_spill(&message->spill, &this_process);
  mark_unfinished(&queue->senders, 0);
  return -EPIPE;
}

int shs_queue_pop(struct shs_memory *memory, struct shs_incoming *incoming) {
  struct shs_queue *queue = shs_queue_of(memory);
  SHS_ASSERT(shs_lock_is_held_here(&queue->receivers.lock));
  uint32_t number = shs_queue_next(&queue->receivers);
  if (number == shs_queue_next(&queue->senders))
    return -EAGAIN;
  const struct shs_slot *slot = shs_queue_slot(queue, number);
  int status = shs_slot_read(slot, shs_queue_arena(queue), incoming);
  if (status == -ESTALE || status == -EBADMSG)
    shs_queue_drop_oldest(memory);
  if (status < 0)
    return status;
  mark_unfinished(&queue->receivers, number + 1);
  shs_incoming_take_holds(incoming);
  SHS_STEP("channel.claimed");
  shs_slot_drop_spill(slot);
  SHS_STEP("channel.emptied");
  shs_event_advance(&queue->receivers.done);
  SHS_STEP("channel.taken");
  return 0;
}
