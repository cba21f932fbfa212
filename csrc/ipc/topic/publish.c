/* A message is published by the one store that advances the event. Before that, the publisher notes
 * it as `unfinished` and ties its holds to the topic. After it, the publisher drops the holds of
 * the message that is no longer kept. If it dies, the lock's next owner does either drop. */
#include "ipc/topic/publish.h"

#include "core/heap.h"
#include "os/file.h"
#include "os/probe.h"

static void drop_holds(struct shs_memory *memory, uint64_t number) {
  struct shs_topic *topic = shs_topic_of(memory);
  const struct shs_slot *slot = shs_topic_slot(topic, number);
  if (topic->deferred != 0) {
    shs_slot_drop(slot, shs_topic_arena(topic), memory, (uint32_t)number);
  } else if (!shs_slot_try_drop(slot, shs_topic_arena(topic), memory, (uint32_t)number)) {
    topic->deferred_slot = *slot;
    SHS_STEP("topic.deferring");
    topic->deferred = number;
  }
  SHS_STEP("topic.dropped");
}

static void retry_deferred(struct shs_memory *memory) {
  struct shs_topic *topic = shs_topic_of(memory);
  int64_t timeout = shs_heap_set_lock_timeout(0);
  if (shs_slot_try_drop(&topic->deferred_slot, shs_topic_arena(topic), memory,
                        (uint32_t)topic->deferred))
    topic->deferred = 0;
  shs_heap_set_lock_timeout(timeout);
}

void shs_topic_drop_through(struct shs_memory *memory, uint64_t last) {
  struct shs_topic *topic = shs_topic_of(memory);
  SHS_ASSERT(shs_lock_is_held_here(&topic->lock));
  if (topic->deferred != 0)
    retry_deferred(memory);
  /* Only a damaged header lags further than this. */
  if (last > topic->dropped && last - topic->dropped > topic->keep)
    topic->dropped = last - topic->keep;
  for (; topic->dropped < last; topic->dropped++)
    drop_holds(memory, topic->dropped + 1);
}

static void repair(struct shs_memory *memory) {
  struct shs_topic *topic = shs_topic_of(memory);
  uint64_t newest = shs_topic_newest(topic);
  if (topic->unfinished == newest + 1)
    drop_holds(memory, newest + 1);
  topic->unfinished = 0;
  SHS_STEP("topic.undone");
  shs_topic_drop_through(memory, shs_topic_oldest(topic, newest) - 1);
}

int shs_topic_lock(struct shs_memory *memory, int64_t deadline) {
  int status = shs_lock_acquire(&shs_topic_of(memory)->lock, deadline);
  if (status == SHS_OWNER_DIED)
    repair(memory);
  return status < 0 ? status : 0;
}

void shs_topic_unlock(struct shs_memory *memory) {
  (void)shs_lock_release(&shs_topic_of(memory)->lock);
}

/* -EMSGSIZE if the message must be spilled first. */
static int append(struct shs_memory *memory, const struct shs_entry *message, uint64_t *number) {
  struct shs_topic *topic = shs_topic_of(memory);
  uint64_t newest = shs_topic_newest(topic), next = newest + 1;
  if (shs_entry_needs_arena(message) &&
      message->length > shs_topic_arena_room(topic, shs_topic_oldest(topic, newest), newest))
    return -EMSGSIZE;
  /* A reader who has seen any byte of the new slot also sees that the count has come this far. */
  atomic_thread_fence(memory_order_release);
  struct shs_slot *slot = shs_topic_slot(topic, next);
  shs_slot_fill(slot, shs_topic_arena(topic), message);
  SHS_STEP("topic.filled");
  topic->unfinished = next;
  SHS_STEP("topic.marked");
  shs_slot_keep(slot, memory, (uint32_t)next, message->bytes, message->length);
  atomic_store_explicit(&topic->announced, next, memory_order_release);
  SHS_STEP("topic.announced");
  shs_event_advance(&topic->published);
  shs_event_wake_all(&topic->published);
  SHS_STEP("topic.published");
  shs_topic_drop_through(memory, shs_topic_oldest(topic, next) - 1);
  *number = next;
  return 0;
}

static int try_publish(struct shs_memory *memory, const struct shs_entry *message,
                       uint64_t *number) {
  int status = shs_topic_lock(memory, SHS_FOREVER);
  if (status < 0)
    return shs_wait_explain(status, "another publisher");
  status = append(memory, message, number);
  shs_topic_unlock(memory);
  return status;
}

/* A name can be made even while a stopped reader has the heap's lock. Where names are not files,
 * one would end with this process, so there the publisher waits. */
static int spill(struct shs_entry *message, const struct shs_memory *memory) {
  int status = shs_entry_spill(message, memory);
  if (status != -EAGAIN)
    return status;
  shs_entry_release(message);
  shs_entry_init(message, message->bytes, message->length);
  if (shs_os_shm_directory() != NULL)
    return shs_entry_spill(message, NULL);
  int64_t timeout = shs_heap_set_lock_timeout(SHS_FOREVER);
  status = shs_entry_spill(message, memory);
  shs_heap_set_lock_timeout(timeout);
  return status;
}

/* A reader takes the locks of the storages that it opens, and may be stopped with one. */
int shs_topic_publish(const struct shs_storage *topic, const void *message, size_t length,
                      uint64_t *number) {
  int64_t timeout = shs_heap_set_lock_timeout(SHS_HEAP_BRIEF_WAIT);
  struct shs_entry entry;
  shs_entry_init(&entry, message, length);
  int status = try_publish(topic->memory, &entry, number);
  if (status == -EMSGSIZE && (status = spill(&entry, topic->memory)) == 0)
    status = try_publish(topic->memory, &entry, number);
  if (status < 0)
    shs_slot_drop_spill(&entry.spill);
  shs_entry_release(&entry);
  shs_heap_set_lock_timeout(timeout);
  shs_receivers_update(topic->memory);
  return status;
}
