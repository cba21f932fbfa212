#include "ipc/channel/slot.h"

#include "core/base/error.h"
#include "core/heap.h"
#include "core/memory/kinds.h"

_Static_assert(SHS_SLOT_ROOM <= SHS_INCOMING_ROOM, "a small message is copied out of its slot");

static int copy_out(const void *message, size_t length, const struct shs_memory *channel,
                    struct shs_memory **spill) {
  if (channel == NULL || channel->kind->method == SHS_NAME) {
    struct shs_placement placement = {.method = SHS_NAME, .contents = message};
    struct shs_layout layout = shs_flat_layout(SHS_UINT8, (int64_t)length);
    return shs_memory_create(&placement, &layout, spill);
  }
  int status = shs_heap_alloc_beside(channel, length, spill);
  if (status == 0)
    memcpy((*spill)->base, message, length);
  return status;
}

static int append_reference(struct shs_slot *slot, struct shs_memory *spill,
                            enum shs_keeper keeper) {
  uint8_t reference[SHS_MAX_REFERENCE];
  struct shs_writer writer = shs_writer_on(reference, sizeof reference);
  int status = shs_reference_write(spill, &(struct shs_custody){.keeper = keeper}, &writer);
  if (status < 0)
    return status;
  size_t length = (size_t)(writer.at - reference);
  if (length > SHS_SLOT_ROOM - slot->length) {
    shs_reference_discard(reference, length);
    return shs_fail(EOVERFLOW, "the reference to a large message does not fit in the channel");
  }
  memcpy(slot->bytes + slot->length, reference, length);
  slot->length += (uint32_t)length;
  return 0;
}

static int refer_twice(struct shs_slot *slot, struct shs_memory *spill) {
  slot->length = 0;
  int status = append_reference(slot, spill, SHS_KEEPER_NONE);
  uint32_t hold_at = slot->length;
  if (status == 0)
    status = append_reference(slot, spill, SHS_KEEPER_PROCESS);
  if (status == 0)
    slot->hold_at = hold_at;
  return status;
}

int shs_entry_spill(struct shs_entry *message, const struct shs_memory *channel) {
  struct shs_memory *spill;
  int status = copy_out(message->bytes, message->length, channel, &spill);
  if (status < 0)
    return status;
  message->spilled = spill;
  return refer_twice(&message->spill, spill);
}

/* A run of the arena's bytes: `first` of them at `start`, and the rest wrapped round to `arena`. */
struct run {
  uint8_t *arena, *start;
  size_t first;
};

static struct run run_at(struct shs_queue *queue, uint32_t at, size_t length) {
  uint8_t *arena = (uint8_t *)&queue->slots[queue->slot_count];
  size_t offset = at & (queue->arena_bytes - 1), before_the_end = queue->arena_bytes - offset;
  return (struct run){arena, arena + offset, length < before_the_end ? length : before_the_end};
}

/* Receivers keep no account of the arena: all is free that came before the oldest message. So is
 * whatever a dead sender put there, once a later message is the oldest. */
static size_t arena_room(struct shs_queue *queue, uint32_t next) {
  uint32_t oldest = shs_queue_next(&queue->receivers);
  if (oldest == next)
    return queue->arena_bytes;
  uint32_t used = queue->senders.arena_tail - shs_queue_slot(queue, oldest)->arena_at;
  return used < queue->arena_bytes ? queue->arena_bytes - used : 0;
}

static void append_to_arena(struct shs_queue *queue, const uint8_t *bytes, size_t length) {
  struct run run = run_at(queue, queue->senders.arena_tail, length);
  memcpy(run.start, bytes, run.first);
  memcpy(run.arena, bytes + run.first, length - run.first);
  queue->senders.arena_tail += (uint32_t)length;
}

bool shs_slot_fill(struct shs_queue *queue, const struct shs_entry *message) {
  uint32_t number = shs_queue_next(&queue->senders), hold_at = message->spill.hold_at;
  const void *bytes = hold_at != 0 ? message->spill.bytes : message->bytes;
  size_t length = hold_at != 0 ? message->spill.length : message->length;
  if (length > SHS_SLOT_ROOM && length > arena_room(queue, number))
    return false;
  struct shs_slot *slot = shs_queue_slot(queue, number);
  slot->length = (uint32_t)length;
  slot->hold_at = hold_at;
  slot->arena_at = queue->senders.arena_tail;
  if (length <= SHS_SLOT_ROOM)
    memcpy(slot->bytes, bytes, length);
  else
    append_to_arena(queue, bytes, length);
  return true;
}

static bool is_spilled(const struct shs_slot *slot) {
  return slot->hold_at != 0 && slot->hold_at < slot->length && slot->length <= SHS_SLOT_ROOM;
}

static int refuse_damaged(void) {
  return shs_fail(EBADMSG, "a message in the channel is damaged");
}

static int read_spill(const struct shs_slot *slot, struct shs_incoming *incoming) {
  int status = shs_reference_resolve(slot->bytes, slot->hold_at, NULL, &incoming->block);
  if (status == -ESTALE || status == -ENOENT)
    return shs_fail(ESTALE, "the memory of a large message was removed before it was received");
  if (status < 0)
    return status;
  if (incoming->block->device != SHS_HOST) {
    shs_incoming_abort(incoming);
    return refuse_damaged();
  }
  incoming->bytes = incoming->block->base;
  incoming->length = incoming->block->bytes;
  return 0;
}

static int read_arena(struct shs_queue *queue, uint32_t at, struct shs_incoming *incoming) {
  uint8_t *copy = incoming->room;
  if (incoming->length > sizeof incoming->room) {
    incoming->bytes = incoming->allocated = copy = shs_os_alloc(incoming->length);
    if (copy == NULL)
      return shs_fail_system(-ENOMEM, "out of memory: cannot receive a message of %zu bytes",
                             incoming->length);
  }
  struct run run = run_at(queue, at, incoming->length);
  memcpy(copy, run.start, run.first);
  memcpy(copy + run.first, run.arena, incoming->length - run.first);
  return 0;
}

int shs_slot_read(struct shs_queue *queue, uint32_t number, struct shs_incoming *incoming) {
  const struct shs_slot *slot = shs_queue_slot(queue, number);
  shs_incoming_init(incoming, NULL, 0);
  if (is_spilled(slot))
    return read_spill(slot, incoming);
  incoming->bytes = incoming->room;
  incoming->length = slot->length;
  if (slot->hold_at != 0 || incoming->length > queue->arena_bytes)
    return refuse_damaged();
  if (incoming->length > SHS_SLOT_ROOM)
    return read_arena(queue, slot->arena_at, incoming);
  memcpy(incoming->room, slot->bytes, incoming->length);
  return 0;
}

void shs_slot_transfer_spill(const struct shs_slot *slot, const struct shs_custody *custody) {
  if (is_spilled(slot))
    shs_reference_transfer(slot->bytes + slot->hold_at, slot->length - slot->hold_at, custody);
}

void shs_slot_drop_spill(const struct shs_slot *slot) {
  if (is_spilled(slot))
    shs_reference_discard(slot->bytes + slot->hold_at, slot->length - slot->hold_at);
}
