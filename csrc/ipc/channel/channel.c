/* Sending and receiving: the waiting that surrounds the steps in queue.c. */
#include "ipc/channel.h"

#include "core/base/error.h"
#include "ipc/channel/queue.h"
#include "ipc/channel/unread.h"
#include "os/probe.h"

static int explain(int status, const char *awaited) {
  if (status == -EPIPE)
    return shs_fail(EPIPE, "the channel is closed");
  return shs_wait_explain(status, awaited);
}

/* A channel is closed once the senders' event is. The receivers' event is closed only to wake the
 * senders that wait for room. It is closed first, so that if this process dies in between, one of
 * those senders wakes and closes the other. */
void shs_channel_close(const struct shs_storage *channel) {
  struct shs_queue *queue = shs_queue_of(channel->memory);
  shs_event_close(&queue->receivers.done);
  SHS_STEP("channel.closing");
  shs_event_close(&queue->senders.done);
  shs_receivers_update(channel->memory);
}

bool shs_channel_is_closed(const struct shs_storage *channel) {
  return (shs_event_read(&shs_queue_of(channel->memory)->senders.done) & SHS_EVENT_CLOSED) != 0;
}

static int await_room(const struct shs_storage *channel, struct shs_wait *wait) {
  struct shs_queue *queue = shs_queue_of(channel->memory);
  for (;;) {
    uint32_t taken = shs_event_read(&queue->receivers.done);
    if (taken & SHS_EVENT_CLOSED) {
      shs_channel_close(channel);
      return -EPIPE;
    }
    uint32_t sent = shs_queue_next(&queue->senders);
    if (shs_event_distance(shs_event_count(taken), sent) < queue->capacity)
      return 0;
    if (shs_event_read(&queue->receivers.done) != taken)
      continue;
    int status = shs_event_await(&queue->receivers.done, taken, wait);
    if (status < 0)
      return status;
  }
}

int shs_channel_await_room(const struct shs_storage *channel, struct shs_wait *wait) {
  struct shs_queue *queue = shs_queue_of(channel->memory);
  int status = await_room(channel, wait);
  /* The send that follows will not have waited, so the wake-up is passed on here. */
  if (status == 0 && shs_queue_length(queue) + 1 < queue->capacity)
    shs_event_wake_one(&queue->receivers.done);
  return explain(status, "room in the channel");
}

static int try_send(struct shs_memory *memory, const struct shs_entry *message, int64_t deadline) {
  struct shs_queue_end *senders = &shs_queue_of(memory)->senders;
  int status = shs_queue_lock(memory, senders, deadline);
  if (status < 0)
    return status;
  status = shs_queue_push(memory, message);
  shs_queue_unlock(senders);
  if (status == 0)
    shs_event_wake_one(&senders->done);
  return status;
}

int shs_channel_send(const struct shs_storage *channel, const void *message, size_t length,
                     struct shs_wait *wait) {
  struct shs_queue *queue = shs_queue_of(channel->memory);
  struct shs_entry entry;
  shs_entry_init(&entry, message, length);
  bool has_waited = false;
  int status;
  while ((status = try_send(channel->memory, &entry, wait->deadline)) < 0) {
    has_waited |= status == -EAGAIN;
    if (status == -EAGAIN)
      status = await_room(channel, wait);
    else if (status == -EMSGSIZE)
      status = shs_entry_spill(&entry, channel->memory);
    if (status < 0) {
      shs_slot_drop_spill(&entry.spill);
      break;
    }
  }
  shs_entry_release(&entry);
  if (has_waited && shs_queue_length(queue) < queue->capacity)
    shs_event_wake_one(&queue->receivers.done);
  shs_receivers_update(channel->memory);
  return explain(status, "room in the channel");
}

static int await_message(struct shs_memory *memory, struct shs_wait *wait) {
  struct shs_queue *queue = shs_queue_of(memory);
  for (;;) {
    /* The receivers' count is read first. If the senders' count then equals it, the channel really
     * was empty at that moment. */
    uint32_t taken = shs_queue_next(&queue->receivers);
    uint32_t sent = shs_event_read(&queue->senders.done);
    if (shs_event_count(sent) != taken)
      return 0;
    int status =
        sent & SHS_EVENT_CLOSED ? -EPIPE : shs_event_await(&queue->senders.done, sent, wait);
    if (status < 0) {
      shs_queue_tidy(memory);
      return status;
    }
  }
}

static int try_pop(struct shs_memory *memory, struct shs_incoming *incoming, int64_t deadline) {
  struct shs_queue_end *receivers = &shs_queue_of(memory)->receivers;
  int status = shs_queue_lock(memory, receivers, deadline);
  if (status < 0)
    return status;
  status = shs_queue_pop(memory, incoming);
  shs_queue_unlock(receivers);
  if (status != -EAGAIN)
    shs_event_wake_one(&receivers->done);
  return status;
}

static int try_receive(struct shs_memory *memory, struct shs_receipt **made, int64_t deadline) {
  struct shs_receipt *receipt = shs_os_alloc(sizeof *receipt);
  if (receipt == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot receive a message");
  receipt->channel = memory;
  int status = try_pop(memory, &receipt->incoming, deadline);
  if (status == 0)
    *made = receipt;
  else
    shs_os_free(receipt);
  return status;
}

int shs_channel_receive(const struct shs_storage *channel, struct shs_receipt **receipt,
                        struct shs_wait *wait) {
  *receipt = shs_unread_take(channel->memory);
  if (*receipt != NULL)
    return 0;
  int status;
  do {
    status = await_message(channel->memory, wait);
    if (status == 0)
      status = try_receive(channel->memory, receipt, wait->deadline);
  } while (status == -EAGAIN);
  struct shs_queue *queue = shs_queue_of(channel->memory);
  if (shs_queue_length(queue) > 0)
    shs_event_wake_one(&queue->senders.done);
  if (status == -ETIMEDOUT)
    shs_receivers_note_timeout(channel->memory);
  return explain(status, "a message");
}

static bool has_news(const struct shs_receiver *receiver) {
  const struct shs_queue *queue = shs_queue_of(receiver->memory);
  return shs_queue_length(queue) > 0 || (shs_event_read(&queue->senders.done) & SHS_EVENT_CLOSED) ||
         shs_unread_count_locked(receiver->memory) > 0;
}

static struct shs_event *event_of(const struct shs_memory *memory) {
  return &shs_queue_of(memory)->senders.done;
}

const struct shs_source shs_channel_source = {.event = event_of, .has_news = has_news};

void shs_channel_commit(struct shs_receipt *receipt) {
  shs_incoming_commit(&receipt->incoming);
  shs_os_free(receipt);
}

int64_t shs_channel_length(const struct shs_storage *channel) {
  return shs_queue_length(shs_queue_of(channel->memory)) + shs_unread_count(channel->memory);
}

int64_t shs_channel_capacity(const struct shs_storage *channel) {
  return shs_queue_of(channel->memory)->capacity;
}
