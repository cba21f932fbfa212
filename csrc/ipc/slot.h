/* Where a message lies in a channel or a topic. A small one is in its slot. A larger one is in the
 * arena, a ring of bytes, if that has room. Any other is spilled into memory of its own, and the
 * slot has two references to that: a plain one to read it by, any number of times, and one with a
 * hold. */
#ifndef SHS_IPC_SLOT_H
#define SHS_IPC_SLOT_H

#include "core/message/stored.h"

/* A topic's readers and publishers are ordered by fences, of which ThreadSanitizer knows nothing.
 */
#if defined(__SANITIZE_THREAD__) && __GNUC__ >= 11
#pragma GCC diagnostic ignored "-Wtsan"
#endif

/* Makes a slot four cache lines. */
#define SHS_SLOT_ROOM 244

struct shs_slot {
  uint32_t length;
  uint32_t hold_at;  /* 0 unless the message is spilled */
  uint32_t arena_at; /* the arena's tail when the message came, whether or not it lies there */
  uint8_t bytes[SHS_SLOT_ROOM];
};

/* Where the parts of an arena are in its owner's memory. */
struct shs_arena {
  uint8_t *bytes;
  uint32_t size;          /* a power of two, so that the tail can wrap */
  _Atomic uint32_t *tail; /* bytes ever put in it; it moves before they are written */
};

/* A named owner gets more, since a spill costs it many system calls, and a heap one none. */
static inline uint32_t shs_arena_size_for(enum shs_method method) {
  return method == SHS_NAME ? 256 << 10 : 16 << 10;
}

static inline bool shs_arena_size_is_valid(uint32_t size) {
  return size > SHS_SLOT_ROOM && (size & (size - 1)) == 0;
}

/* A message on its way into a slot. */
struct shs_entry {
  const void *bytes;
  size_t length;
  struct shs_slot spill; /* the slot that it will get, if its `hold_at` is set */
  /* Kept until the message is stored, so that moving its hold needs no call that could fail. */
  struct shs_memory *spilled;
};

static inline void shs_entry_init(struct shs_entry *message, const void *bytes, size_t length) {
  message->bytes = bytes;
  message->length = length;
  message->spill.hold_at = 0;
  message->spilled = NULL;
}

/* Ends one, whether or not it was stored. It does not drop the spill's hold. */
static inline void shs_entry_release(struct shs_entry *message) {
  if (message->spilled != NULL)
    shs_memory_release(message->spilled);
}

static inline bool shs_entry_needs_arena(const struct shs_entry *message) {
  return message->length > SHS_SLOT_ROOM && message->spill.hold_at == 0;
}

/* Copies it to the heap of `owner`; into a name if that is named, or is NULL. This process then
 * holds the copy. It is slow, so it is best done without a lock. */
int shs_entry_spill(struct shs_entry *message, const struct shs_memory *owner);

/* How many bytes can be added without overwriting the message in `oldest`, which is NULL if there
 * is none, or any later one. Whatever a dead writer put there is freed with the next message. */
size_t shs_arena_room(struct shs_arena arena, const struct shs_slot *oldest);

/* Fills a free slot, under the writers' lock. The arena must have the room that it needs. */
void shs_slot_fill(struct shs_slot *slot, struct shs_arena arena, const struct shs_entry *message);
/* Leaves the slot and every hold as they are. A failure leaves nothing to release. */
int shs_slot_read(const struct shs_slot *slot, struct shs_arena arena,
                  struct shs_incoming *incoming);

/* Ties the holds of a slot's message, whose bytes are given, and of its spill to `owner`. */
void shs_slot_keep(const struct shs_slot *slot, struct shs_memory *owner, uint32_t tag,
                   const void *message, size_t length);
/* The same, reading the message. If that fails, its holds stay as they are. */
void shs_slot_read_and_keep(const struct shs_slot *slot, struct shs_arena arena,
                            struct shs_memory *owner, uint32_t tag);
/* Drops all of those holds. Repeatable. */
void shs_slot_drop(const struct shs_slot *slot, struct shs_arena arena, struct shs_memory *owner,
                   uint32_t tag);
/* The same, but gives false and does nothing if the spill cannot be read within this thread's bound
 * on waiting for locks. */
bool shs_slot_try_drop(const struct shs_slot *slot, struct shs_arena arena,
                       struct shs_memory *owner, uint32_t tag);
/* Both do nothing unless the message is spilled. */
void shs_slot_transfer_spill(const struct shs_slot *slot, const struct shs_custody *custody);
void shs_slot_drop_spill(const struct shs_slot *slot);

/* For an owner that is moving to a name. Copies a message into a slot of its successor, whose arena
 * has `room`, and unties its holds from the old owner. */
int shs_slot_move(const struct shs_slot *from, struct shs_arena from_arena, struct shs_slot *to,
                  struct shs_arena to_arena, size_t room);

#endif
