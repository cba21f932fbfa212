/* The life of a topic's memory: making it, checking it, moving it to a name and leaving it. */
#include "core/heap.h"
#include "ipc/topic/publish.h"

static size_t size_of(uint32_t slot_count, uint32_t arena_bytes) {
  return sizeof(struct shs_topic) + slot_count * sizeof(struct shs_slot) + arena_bytes;
}

/* An empty topic in private memory, which shs_os_free frees. */
static int make_image(uint32_t keep, enum shs_method method, struct shs_topic **image) {
  uint32_t slot_count = keep + SHS_TOPIC_SPARE_SLOTS, arena_bytes = shs_arena_size_for(method);
  size_t bytes = size_of(slot_count, arena_bytes);
  struct shs_topic *topic = bytes <= shs_heap_limit() ? shs_os_alloc_aligned(bytes) : NULL;
  if (topic == NULL)
    return shs_fail(ENOMEM,
                    "out of memory: a topic that keeps %u values needs %zu bytes (the limits are "
                    "free memory and SHSTORE_HEAP_LIMIT)",
                    keep, bytes);
  memset(topic, 0, bytes);
  topic->keep = keep;
  topic->slot_count = slot_count;
  topic->arena_bytes = arena_bytes;
  shs_lock_init(&topic->lock);
  *image = topic;
  return 0;
}

static void leave(struct shs_memory *memory) {
  if (!shs_stored_is_last_holder(memory) || shs_topic_lock(memory, 0) < 0)
    return;
  shs_topic_drop_through(memory, shs_topic_newest(shs_topic_of(memory)));
  shs_topic_unlock(memory);
}

static int install(struct shs_topic *image, const struct shs_placement *placement,
                   struct shs_storage *topic) {
  size_t bytes = size_of(image->slot_count, image->arena_bytes);
  return shs_content_create(SHS_TOPIC, placement, image, bytes, topic);
}

int shs_topic_create(const struct shs_placement *placement, int64_t keep,
                     struct shs_storage *topic) {
  if (keep < 1 || keep > SHS_TOPIC_MAX_KEEP)
    return shs_fail(EINVAL, "a topic's keep must be from 1 to %d", SHS_TOPIC_MAX_KEEP);
  struct shs_topic *image;
  int status = make_image((uint32_t)keep, placement->method, &image);
  if (status < 0)
    return status;
  status = install(image, placement, topic);
  shs_os_free(image);
  return status;
}

static bool is_sound(const struct shs_topic *topic, size_t bytes) {
  return topic->keep >= 1 && topic->keep <= SHS_TOPIC_MAX_KEEP && topic->slot_count > topic->keep &&
         shs_arena_size_is_valid(topic->arena_bytes) &&
         size_of(topic->slot_count, topic->arena_bytes) == bytes;
}

static int accept(struct shs_memory *memory) {
  if (!is_sound(shs_topic_of(memory), memory->bytes))
    return shs_fail(EBADMSG, "the topic's header is damaged");
  return 0;
}

/* Ties the holds of the messages from `first` to `last` to their topic. */
static void keep_all(struct shs_memory *memory, uint64_t first, uint64_t last) {
  struct shs_topic *topic = shs_topic_of(memory);
  for (uint64_t number = first; number <= last; number++)
    shs_slot_read_and_keep(shs_topic_slot(topic, number), shs_topic_arena(topic), memory,
                           (uint32_t)number);
}

static void drop_spills(struct shs_topic *topic, uint64_t first, uint64_t last) {
  for (uint64_t number = first; number <= last; number++)
    shs_slot_drop_spill(shs_topic_slot(topic, number));
}

/* Their holds are untied from the old topic now, while a failure can still stop the move. */
static int copy_messages(struct shs_topic *from, struct shs_topic *image) {
  uint64_t newest = shs_topic_newest(from), oldest = shs_topic_oldest(from, newest);
  image->dropped = oldest - 1;
  image->announced = newest;
  image->published.word = (uint32_t)newest * SHS_EVENT_ONE;
  int status = 0;
  for (uint64_t number = oldest; number <= newest && status == 0; number++)
    status = shs_slot_move(shs_topic_slot(from, number), shs_topic_arena(from),
                           shs_topic_slot(image, number), shs_topic_arena(image),
                           shs_topic_arena_room(image, oldest, number - 1));
  return status;
}

/* The new topic's name is visible by now, so another publisher may have dropped some messages. */
static void hand_over(struct shs_topic *from, struct shs_memory *to) {
  uint64_t newest = shs_topic_newest(from);
  while (shs_topic_lock(to, SHS_FOREVER) == -EINTR) {
  }
  keep_all(to, shs_topic_of(to)->dropped + 1, newest);
  shs_topic_unlock(to);
  drop_spills(from, shs_topic_oldest(from, newest), newest);
  from->dropped = newest;
}

static void take_back(struct shs_memory *memory, struct shs_topic *image) {
  uint64_t newest = shs_topic_newest(image), oldest = shs_topic_oldest(image, newest);
  drop_spills(image, oldest, newest);
  keep_all(memory, oldest, newest);
}

static int make_successor(struct shs_memory *memory, const struct shs_placement *to,
                          struct shs_storage *successor) {
  struct shs_topic *from = shs_topic_of(memory), *image;
  int status = make_image(from->keep, to->method, &image);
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
  if (shs_topic_lock(memory, 0) < 0)
    return shs_fail(EBUSY, "the topic cannot move while another process is using it");
  int status = make_successor(memory, to, successor);
  shs_topic_unlock(memory);
  return status;
}

__attribute__((constructor)) static void define_topics(void) {
  static const struct shs_content_ops ops = {
      .name = "topic",
      .header = {"SHSTOPC", 1, SHS_OS_ROBUST_FORMAT},
      .min_bytes = sizeof(struct shs_topic),
      .accept = accept,
      .move = move,
      .leave = leave,
  };
  shs_content_define(SHS_TOPIC, &ops);
}
