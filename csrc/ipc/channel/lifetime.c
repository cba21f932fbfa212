/* The life of a channel's memory: making it, checking it, moving it to a name and leaving it. */
#include "core/base/error.h"
#include "core/heap.h"
#include "core/message/stored.h"
#include "ipc/channel/queue.h"
#include "ipc/channel/unread.h"

static size_t size_of(uint32_t slot_count, uint32_t arena_bytes) {
  return sizeof(struct shs_queue) + slot_count * sizeof(struct shs_slot) + arena_bytes;
}

static uint32_t slot_count_for(uint32_t capacity) {
  uint32_t count = 1;
  while (count < capacity)
    count *= 2;
  return count;
}

/* An empty channel in private memory, which shs_os_free frees. */
static int make_image(uint32_t capacity, enum shs_method method, struct shs_queue **image) {
  uint32_t slot_count = slot_count_for(capacity);
  uint32_t arena_bytes = shs_arena_size_for(method);
  size_t bytes = size_of(slot_count, arena_bytes);
  struct shs_queue *queue = bytes <= shs_heap_limit() ? shs_os_alloc_aligned(bytes) : NULL;
  if (queue == NULL)
    return shs_fail(ENOMEM,
                    "out of memory: a channel for %u messages needs %zu bytes (the limits are "
                    "free memory and SHSTORE_HEAP_LIMIT)",
                    capacity, bytes);
  memset(queue, 0, bytes);
  queue->capacity = capacity;
  queue->slot_count = slot_count;
  queue->arena_bytes = arena_bytes;
  shs_lock_init(&queue->senders.lock);
  shs_lock_init(&queue->receivers.lock);
  *image = queue;
  return 0;
}

static void empty_if_last(struct shs_memory *memory) {
  struct shs_queue *queue = shs_queue_of(memory);
  shs_queue_tidy(memory);
  if (shs_queue_length(queue) == 0 || !shs_stored_is_last_holder(memory) ||
      shs_queue_lock(memory, &queue->receivers, 0) < 0)
    return;
  for (uint32_t left = shs_queue_length(queue); left > 0; left--)
    shs_queue_drop_oldest(memory);
  shs_queue_unlock(&queue->receivers);
}

static void send_again(struct shs_memory *memory, struct shs_incoming *incoming) {
  struct shs_buffer bytes = {0}, memories = {0};
  struct shs_outgoing message;
  if (shs_incoming_forward(incoming, &bytes, &memories, &message) == 0 &&
      shs_channel_send(&(struct shs_storage){.memory = memory}, message.bytes, message.length,
                       &(struct shs_wait){0}) < 0)
    shs_outgoing_abort(&message);
  shs_buffer_free(&bytes);
  shs_buffer_free(&memories);
}

static void leave(struct shs_memory *memory) {
  for (struct shs_receipt *receipt; (receipt = shs_unread_take(memory)) != NULL;) {
    send_again(memory, &receipt->incoming);
    shs_channel_commit(receipt);
  }
  empty_if_last(memory);
}

static int install(struct shs_queue *image, const struct shs_placement *placement,
                   struct shs_storage *channel) {
  size_t bytes = size_of(image->slot_count, image->arena_bytes);
  return shs_content_create(SHS_CHANNEL, placement, image, bytes, channel);
}

int shs_channel_create(const struct shs_placement *placement, int64_t capacity,
                       struct shs_storage *channel) {
  if (capacity < 1 || capacity > SHS_CHANNEL_MAX_CAPACITY)
    return shs_fail(EINVAL, "a channel's capacity must be from 1 to %d", SHS_CHANNEL_MAX_CAPACITY);
  struct shs_queue *image;
  int status = make_image((uint32_t)capacity, placement->method, &image);
  if (status < 0)
    return status;
  status = install(image, placement, channel);
  shs_os_free(image);
  return status;
}

static bool is_sound(const struct shs_queue *queue, size_t bytes) {
  return queue->capacity >= 1 && queue->capacity <= SHS_CHANNEL_MAX_CAPACITY &&
         queue->slot_count == slot_count_for(queue->capacity) &&
         shs_arena_size_is_valid(queue->arena_bytes) &&
         size_of(queue->slot_count, queue->arena_bytes) == bytes;
}

static int accept(struct shs_memory *memory) {
  if (!is_sound(shs_queue_of(memory), memory->bytes))
    return shs_fail(EBADMSG, "the channel's header is damaged");
  return 0;
}

/* Its holds are untied from the old channel now, while a failure can still stop the move. */
static int copy_message(struct shs_queue *from, uint32_t number, struct shs_queue *image) {
  int status = shs_slot_move(shs_queue_slot(from, number), shs_queue_arena(from),
                             shs_queue_slot(image, shs_queue_next(&image->senders)),
                             shs_queue_arena(image), shs_queue_arena_room(image));
  if (status == 0)
    shs_event_advance(&image->senders.done);
  return status;
}

/* Ties the holds of the queued messages numbered from `first` up to `end` to their channel. If a
 * message cannot be read just now, its holds last as those of shstore.encode do. */
static void adopt_all(struct shs_memory *memory, uint32_t first, uint32_t end) {
  struct shs_queue *queue = shs_queue_of(memory);
  for (uint32_t i = 0, count = shs_event_distance(first, end); i < count; i++) {
    uint32_t number = shs_event_distance(0, first + i);
    shs_slot_read_and_keep(shs_queue_slot(queue, number), shs_queue_arena(queue), memory, number);
  }
}

static int copy_messages(struct shs_queue *from, struct shs_queue *image) {
  uint32_t first = shs_queue_next(&from->receivers), count = shs_queue_length(from);
  int status = 0;
  for (uint32_t i = 0; i < count && status == 0; i++)
    status = copy_message(from, first + i, image);
  if (shs_event_read(&from->senders.done) & SHS_EVENT_CLOSED) {
    shs_event_close(&image->receivers.done);
    shs_event_close(&image->senders.done);
  }
  return status;
}

/* The new channel's name is visible by now, so other processes may have received some of its
 * messages. The old channel is emptied, since a child forked earlier still has it and would
 * otherwise receive them a second time. */
static void hand_over(struct shs_queue *from, struct shs_memory *to) {
  struct shs_queue_end *receivers = &shs_queue_of(to)->receivers;
  while (shs_queue_lock(to, receivers, SHS_FOREVER) == -EINTR) {
  }
  uint32_t taken = shs_queue_next(receivers), count = shs_queue_length(from);
  if (taken < count)
    adopt_all(to, taken, count);
  shs_queue_unlock(receivers);
  for (; count > 0; count--) {
    shs_slot_drop_spill(shs_queue_slot(from, shs_queue_next(&from->receivers)));
    shs_event_advance(&from->receivers.done);
  }
}

static void take_back(struct shs_memory *memory, struct shs_queue *image) {
  const struct shs_queue *queue = shs_queue_of(memory);
  for (uint32_t number = 0; number < shs_queue_length(image); number++)
    shs_slot_drop_spill(shs_queue_slot(image, number));
  adopt_all(memory, shs_queue_next(&queue->receivers), shs_queue_next(&queue->senders));
}

static int make_successor(struct shs_memory *memory, const struct shs_placement *to,
                          struct shs_storage *successor) {
  struct shs_queue *from = shs_queue_of(memory), *image;
  int status = make_image(from->capacity, to->method, &image);
  if (status < 0)
    return status;
  status = copy_messages(from, image);
  if (status == 0)
    status = install(image, to, successor);
  if (status == 0)
    hand_over(from, successor->memory);
  else
    take_back(memory, image);
  shs_os_free(image);
  return status;
}

static int move(struct shs_memory *memory, const struct shs_placement *to,
                struct shs_storage *successor) {
  struct shs_queue *queue = shs_queue_of(memory);
  int status = -EBUSY;
  if (shs_queue_lock(memory, &queue->senders, 0) == 0) {
    if (shs_queue_lock(memory, &queue->receivers, 0) == 0) {
      status = make_successor(memory, to, successor);
      shs_queue_unlock(&queue->receivers);
    }
    shs_queue_unlock(&queue->senders);
  }
  if (status == -EBUSY)
    return shs_fail(EBUSY, "the channel cannot move while another process is using it");
  return status;
}

__attribute__((constructor)) static void define_channels(void) {
  static const struct shs_content_ops ops = {
      .name = "channel",
      .header = {"SHSCHAN", 1, SHS_OS_ROBUST_FORMAT},
      .min_bytes = sizeof(struct shs_queue),
      .accept = accept,
      .move = move,
      .leave = leave,
  };
  shs_content_define(SHS_CHANNEL, &ops);
}
