#include "ipc/slot.h"

#include "core/error.h"
#include "core/heap.h"
#include "core/kinds.h"

static int copy_out(const void *message, size_t length, const struct shs_memory *channel,
                    struct shs_memory **spill) {
  if (channel == NULL || channel->kind->method == SHS_NAME) {
    struct shs_placement placement = {.method = SHS_NAME, .contents = message};
    struct shs_layout layout = {SHS_ARRAY, SHS_UINT8, 1, {(int64_t)length}};
    return shs_memory_create(&placement, &layout, spill);
  }
  int status = shs_heap_alloc_beside(channel, length, spill);
  if (status == 0)
    memcpy((*spill)->base, message, length);
  return status;
}

static int append_reference(struct shs_packed *packed, struct shs_memory *spill,
                            enum shs_keeper keeper) {
  uint8_t reference[SHS_MAX_REFERENCE];
  struct shs_writer writer = shs_writer_on(reference, sizeof reference);
  int status = shs_reference_write(spill, &(struct shs_custody){.keeper = keeper}, &writer);
  if (status < 0)
    return status;
  size_t length = (size_t)(writer.at - reference);
  if (length > sizeof packed->references - packed->length) {
    shs_reference_discard(reference, length);
    return shs_fail(EMSGSIZE, "the reference to a large message does not fit in the channel");
  }
  memcpy(packed->references + packed->length, reference, length);
  packed->length += (uint32_t)length;
  return 0;
}

static int refer_twice(struct shs_packed *packed, struct shs_memory *spill) {
  packed->bytes = packed->references;
  packed->length = 0;
  int status = append_reference(packed, spill, SHS_KEEPER_NONE);
  packed->hold_at = packed->length;
  return status < 0 ? status : append_reference(packed, spill, SHS_KEEPER_PROCESS);
}

int shs_pack(struct shs_packed *packed, const void *message, size_t length, size_t slot_bytes,
             const struct shs_memory *channel) {
  if (shs_slot_fits(slot_bytes, length)) {
    packed->bytes = message;
    packed->length = (uint32_t)length;
    packed->hold_at = 0;
    return 0;
  }
  struct shs_memory *spill;
  int status = copy_out(message, length, channel, &spill);
  if (status < 0)
    return status;
  status = refer_twice(packed, spill);
  shs_memory_release(spill);
  return status;
}

void shs_packed_drop_spill(const struct shs_packed *packed) {
  if (packed->hold_at != 0)
    shs_reference_discard(packed->references + packed->hold_at, packed->length - packed->hold_at);
}

void shs_slot_fill(struct shs_slot *slot, const struct shs_packed *packed) {
  slot->length = packed->length;
  slot->hold_at = packed->hold_at;
  memcpy(slot->bytes, packed->bytes, packed->length);
}

static bool is_spilled(const struct shs_slot *slot) {
  return slot->hold_at != 0 && slot->hold_at < slot->length &&
         shs_slot_fits(SHS_MIN_SLOT, slot->length);
}

static int read_spill(const struct shs_slot *slot, struct shs_parcel *parcel) {
  int status = shs_reference_resolve(slot->bytes, slot->hold_at, NULL, &parcel->spill);
  if (status == -ESTALE || status == -ENOENT)
    return shs_fail(ESTALE, "the memory of a large message was removed before it was received");
  if (status < 0)
    return status;
  if (parcel->spill->device != SHS_HOST) {
    shs_parcel_release(parcel);
    return shs_fail(EBADMSG, "a message in the channel is damaged");
  }
  parcel->bytes = parcel->spill->base;
  parcel->length = parcel->spill->bytes;
  return 0;
}

int shs_slot_read(const struct shs_slot *slot, size_t slot_bytes, struct shs_parcel *parcel) {
  parcel->spill = NULL;
  if (is_spilled(slot))
    return read_spill(slot, parcel);
  size_t length = slot->length;
  if (slot->hold_at != 0 || !shs_slot_fits(slot_bytes, length))
    return shs_fail(EBADMSG, "a message in the channel is damaged");
  memcpy(parcel->copy, slot->bytes, length);
  parcel->bytes = parcel->copy;
  parcel->length = length;
  return 0;
}

void shs_parcel_release(struct shs_parcel *parcel) {
  if (parcel->spill != NULL)
    shs_memory_release(parcel->spill);
  parcel->spill = NULL;
}

void shs_slot_transfer_spill(const struct shs_slot *slot, const struct shs_custody *custody) {
  if (is_spilled(slot))
    shs_reference_transfer(slot->bytes + slot->hold_at, slot->length - slot->hold_at, custody);
}

void shs_slot_drop_spill(const struct shs_slot *slot) {
  if (is_spilled(slot))
    shs_reference_discard(slot->bytes + slot->hold_at, slot->length - slot->hold_at);
}
