/* The shared bytes of channels, topics, locks and string lists, as another program might have
 * left them in a name. No lock is taken, and no reference in a slot is followed. */
#include <stdlib.h>

#include "ipc/channel/queue.h"
#include "ipc/string_list.h"
#include "ipc/topic/read.h"

static volatile char sink;

static void read_strings(struct shs_memory *memory) {
  struct shs_storage list = {.memory = memory};
  for (int64_t i = -1; i <= shs_strings_count(&list); i++) {
    size_t length;
    const char *bytes = shs_strings_get(&list, i, &length);
    if (bytes != NULL && length > 0)
      sink = (char)(bytes[0] ^ bytes[length - 1]);
  }
}

static void read_slots(struct shs_queue *queue) {
  uint32_t first = shs_queue_next(&queue->receivers);
  for (uint32_t i = 0; i < shs_queue_length(queue); i++) {
    struct shs_incoming incoming;
    const struct shs_slot *slot = shs_queue_slot(queue, first + i);
    if (slot->hold_at == 0 && shs_slot_read(slot, shs_queue_arena(queue), &incoming) == 0)
      shs_incoming_abort(&incoming);
  }
}

static void read_topic(struct shs_topic *topic) {
  uint64_t newest = shs_topic_newest(topic);
  for (uint64_t number = shs_topic_oldest(topic, newest); number - 1 < newest; number++) {
    struct shs_incoming incoming;
    if (shs_topic_slot(topic, number)->hold_at == 0 &&
        shs_topic_copy(topic, number, &incoming) == 0)
      shs_incoming_abort(&incoming);
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const struct shs_kind named = {.method = SHS_NAME};
  void *copy;
  if (posix_memalign(&copy, SHS_CACHE_LINE, size) != 0)
    return 0;
  struct shs_memory memory = {.base = memcpy(copy, data, size), .bytes = size, .kind = &named};
  if (shs_content_accept(SHS_CHANNEL, &memory, 0) == 0)
    read_slots(shs_queue_of(&memory));
  if (shs_content_accept(SHS_TOPIC, &memory, 0) == 0)
    read_topic(shs_topic_of(&memory));
  if (shs_content_accept(SHS_STRINGS, &memory, 0) == 0)
    read_strings(&memory);
  (void)shs_content_accept(SHS_MUTEX, &memory, 0);
  (void)shs_content_accept(SHS_CONDITION, &memory, 0);
  free(copy);
  return 0;
}
