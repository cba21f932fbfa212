/* Where a queued message's bytes lie. A small one is in its slot. A larger one is in the arena, a
 * ring of bytes, if that has room. Any other is spilled into memory of its own, and the slot has
 * two references to that: a plain one to read it by, any number of times, and one with a hold. */
#ifndef SHS_IPC_CHANNEL_SLOT_H
#define SHS_IPC_CHANNEL_SLOT_H

#include "ipc/channel.h"
#include "ipc/channel/layout.h"

/* A message on its way into a channel. */
struct shs_entry {
  const void *bytes;
  size_t length;
  struct shs_slot spill; /* the slot that it will get, if its `hold_at` is set */
  /* Kept until the message is queued, so that moving its hold needs no call that could fail. */
  struct shs_memory *spilled;
};

static inline void shs_entry_init(struct shs_entry *message, const void *bytes, size_t length) {
  message->bytes = bytes;
  message->length = length;
  message->spill.hold_at = 0;
  message->spilled = NULL;
}

/* Ends one, whether or not it was queued. It does not drop the spill's hold. */
static inline void shs_entry_release(struct shs_entry *message) {
  if (message->spilled != NULL)
    shs_memory_release(message->spilled);
}

/* Copies it to the heap of `channel`; into a name if that is named, or is NULL. This process then
 * holds the copy. It is slow, so it is best done without a lock. */
int shs_entry_spill(struct shs_entry *message, const struct shs_memory *channel);

/* Fills the next slot, which must be free, under the senders' lock. False if it must be spilled. */
bool shs_slot_fill(struct shs_queue *queue, const struct shs_entry *message);
/* Leaves the slot and every hold as they are. A failure leaves nothing to release. */
int shs_slot_read(struct shs_queue *queue, uint32_t number, struct shs_incoming *incoming);
/* Both do nothing unless the message is spilled. */
void shs_slot_transfer_spill(const struct shs_slot *slot, const struct shs_custody *custody);
void shs_slot_drop_spill(const struct shs_slot *slot);

#endif
