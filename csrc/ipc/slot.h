/* One place in a channel's ring. A message that fits lies in it. A larger one is spilled into
 * memory of its own, which lasts as the channel does, and the slot has two references to that: a
 * plain one to read it by, any number of times, and one with the hold that keeps it. */
#ifndef SHS_IPC_SLOT_H
#define SHS_IPC_SLOT_H

#include "ipc/channel.h"

#define SHS_MIN_SLOT 256

struct shs_slot {
  uint32_t length;
  uint32_t hold_at; /* where the second reference starts; 0 if the message is here */
  uint8_t bytes[];
};

/* A message in the form that a slot takes. Packing comes before the lock, since spilling is slow.
 */
struct shs_packed {
  const void *bytes;
  uint32_t length, hold_at;
  uint8_t references[SHS_MIN_SLOT - sizeof(struct shs_slot)];
};

static inline bool shs_slot_fits(size_t slot_bytes, size_t length) {
  return length <= slot_bytes - sizeof(struct shs_slot);
}

/* A spill goes on the heap of `channel`; into a name if that is named, or is NULL. This process
 * then holds it. */
int shs_pack(struct shs_packed *packed, const void *message, size_t length, size_t slot_bytes,
             const struct shs_memory *channel);
/* For one that will not be queued. */
void shs_packed_drop_spill(const struct shs_packed *packed);

void shs_slot_fill(struct shs_slot *slot, const struct shs_packed *packed);
/* Leaves the slot and every hold as they are. */
int shs_slot_read(const struct shs_slot *slot, size_t slot_bytes, struct shs_parcel *parcel);
/* Both do nothing to a slot that has its message in it. */
void shs_slot_transfer_spill(const struct shs_slot *slot, const struct shs_custody *custody);
void shs_slot_drop_spill(const struct shs_slot *slot);

#endif
