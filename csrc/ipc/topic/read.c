/* Reading a topic. Nothing here takes the topic's lock, so a reader never holds up a publisher. */
#include "ipc/topic/read.h"

#include <stddef.h>

#include "ipc/topic.h"
#include "os/probe.h"

/* What reading gives when publishers have replaced the message meanwhile. */
#define REPLACED 1

/* The slot may be half overwritten, so its length is checked before it is used. */
static void copy_slot(struct shs_slot *copy, const struct shs_slot *slot) {
  memcpy(copy, slot, offsetof(struct shs_slot, bytes));
  atomic_signal_fence(memory_order_seq_cst);
  if (copy->length <= SHS_SLOT_ROOM)
    memcpy(copy->bytes, slot->bytes, copy->length);
}

/* Whether what has been read of a message, up to now, is as it was published. */
static bool is_intact(const struct shs_topic *topic, uint64_t number, const struct shs_slot *copy) {
  atomic_thread_fence(memory_order_acquire);
  if (shs_topic_newest(topic) - number >= topic->slot_count - 1)
    return false;
  return copy->length <= SHS_SLOT_ROOM ||
         atomic_load_explicit(&topic->arena_tail, memory_order_relaxed) - copy->arena_at <=
             topic->arena_bytes;
}

int shs_topic_copy(struct shs_topic *topic, uint64_t number, struct shs_incoming *incoming) {
  struct shs_slot slot;
  copy_slot(&slot, shs_topic_slot(topic, number));
  SHS_STEP("topic.slot_copied");
  /* The references in a torn slot must not be followed. */
  if (!is_intact(topic, number, &slot))
    return -ESTALE;
  int status = shs_slot_read(&slot, shs_topic_arena(topic), incoming);
  SHS_STEP("topic.bytes_copied");
  if (status < 0 || slot.length <= SHS_SLOT_ROOM || is_intact(topic, number, &slot))
    return status;
  shs_incoming_abort(incoming);
  return -ESTALE;
}

static int open_message(struct shs_topic *topic, uint64_t number, struct shs_incoming *incoming) {
  int status = shs_topic_copy(topic, number, incoming);
  if (status == -ESTALE)
    shs_error_set("a message of the topic is damaged, or its memory was removed");
  if (status == 0)
    status = shs_stored_open(incoming);
  if (status < 0 && number < shs_topic_oldest(topic, shs_topic_newest(topic)))
    return REPLACED;
  return status;
}

int shs_topic_latest(const struct shs_storage *topic, struct shs_incoming *incoming,
                     uint64_t *number) {
  struct shs_topic *shared = shs_topic_of(topic->memory);
  int status;
  do {
    *number = shs_topic_newest(shared);
    if (*number == 0)
      return shs_fail(ENOENT, "nothing has been published on the topic yet");
  } while ((status = open_message(shared, *number, incoming)) == REPLACED);
  return status;
}

static bool is_shortage(int status) {
  return status == -ENOMEM || status == -ENOSPC || status == -EMFILE || status == -ENFILE;
}

/* -EAGAIN if another thread has used the receiver meanwhile, or the message was replaced. */
static int take_next(struct shs_receiver *receiver, struct shs_incoming *incoming,
                     uint64_t *number) {
  struct shs_topic *topic = shs_topic_of(receiver->memory);
  uint64_t given = receiver->given, newest = shs_topic_newest(topic);
  if (newest <= given)
    return -EAGAIN;
  uint64_t oldest = shs_topic_oldest(topic, newest);
  *number = given < oldest ? oldest : given + 1;
  int status = open_message(topic, *number, incoming);
  if (status == REPLACED)
    return -EAGAIN;
  if (is_shortage(status) || atomic_compare_exchange_strong(&receiver->given, &given, *number))
    return status;
  if (status == 0)
    shs_incoming_abort(incoming);
  return -EAGAIN;
}

static bool has_news(const struct shs_receiver *receiver) {
  return shs_topic_newest(shs_topic_of(receiver->memory)) > receiver->given;
}

static struct shs_event *event_of(const struct shs_memory *memory) {
  return &shs_topic_of(memory)->published;
}

const struct shs_source shs_topic_source = {.event = event_of, .has_news = has_news};

static int await_news(const struct shs_receiver *receiver, struct shs_wait *wait) {
  struct shs_event *event = event_of(receiver->memory);
  for (;;) {
    uint32_t seen = shs_event_read(event);
    if (has_news(receiver))
      return 0;
    int status = shs_event_await(event, seen, wait);
    if (status < 0)
      return status;
  }
}

int shs_topic_receive(struct shs_receiver *receiver, struct shs_incoming *incoming,
                      uint64_t *number, struct shs_wait *wait) {
  int status;
  do {
    status = await_news(receiver, wait);
    if (status == 0)
      status = take_next(receiver, incoming, number);
  } while (status == -EAGAIN);
  if (status == -ETIMEDOUT)
    shs_receivers_note_timeout(receiver->memory);
  return shs_wait_explain(status, "news on the topic");
}

void shs_topic_put_back(struct shs_receiver *receiver, uint64_t number) {
  atomic_compare_exchange_strong(&receiver->given, &number, number - 1);
  shs_receivers_update(receiver->memory);
}
