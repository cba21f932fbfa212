/* The shared bytes of a topic. docs/formats/objects.md gives the offsets.
 *
 * Messages are numbered from 1, and each lies in the slot of its number. A reader copies one with
 * no lock, and then checks that no publisher has come round to its slot or its bytes since. */
#ifndef SHS_IPC_TOPIC_LAYOUT_H
#define SHS_IPC_TOPIC_LAYOUT_H

#include "core/storage/content.h"
#include "ipc/event.h"
#include "ipc/lock.h"
#include "ipc/slot.h"

/* Slots beyond those that are kept. One is for the message being written. The rest give a reader
 * time to finish its copy while a publisher runs flat out. */
#define SHS_TOPIC_SPARE_SLOTS 15

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): readers poll the last line */
struct shs_topic {
  struct shs_content_header header;
  uint32_t keep, slot_count, arena_bytes;

  struct shs_lock lock;
  uint64_t unfinished; /* the last message whose holds a publisher has begun to tie here */
  uint64_t dropped;    /* messages up to this one have no holds, but for `deferred` */
  uint64_t deferred;   /* a spilled message whose drop has to wait for a stopped reader, or 0 */
  _Atomic uint32_t arena_tail;

  /* The event counts only to 2^28, so `announced` has the full number. It is written just before
   * the advance that publishes that message. */
  _Alignas(SHS_CACHE_LINE) _Atomic uint64_t announced;
  struct shs_event published;

  _Alignas(SHS_CACHE_LINE) struct shs_slot deferred_slot;
  struct shs_slot slots[]; /* and then the arena */
};

static inline struct shs_topic *shs_topic_of(const struct shs_memory *memory) {
  return (struct shs_topic *)memory->base;
}

static inline struct shs_slot *shs_topic_slot(struct shs_topic *topic, uint64_t number) {
  return &topic->slots[number % topic->slot_count];
}

static inline struct shs_arena shs_topic_arena(struct shs_topic *topic) {
  return (struct shs_arena){(uint8_t *)&topic->slots[topic->slot_count], topic->arena_bytes,
                            &topic->arena_tail};
}

/* The number of the last message published, or 0. */
static inline uint64_t shs_topic_newest(const struct shs_topic *topic) {
  uint64_t announced = atomic_load_explicit(&topic->announced, memory_order_acquire);
  uint32_t count = shs_event_count(shs_event_read(&topic->published));
  return announced - (shs_event_distance(count, (uint32_t)announced) == 1);
}

/* The number of the oldest message that is kept, given the newest. */
static inline uint64_t shs_topic_oldest(const struct shs_topic *topic, uint64_t newest) {
  return newest > topic->keep ? newest - topic->keep + 1 : 1;
}

/* With the lock: how many bytes the arena has free. */
static inline size_t shs_topic_arena_room(struct shs_topic *topic, uint64_t oldest,
                                          uint64_t newest) {
  return shs_arena_room(shs_topic_arena(topic),
                        oldest <= newest ? shs_topic_slot(topic, oldest) : NULL);
}

#endif
