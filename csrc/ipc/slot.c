#include "ipc/slot.h"

#include "core/base/error.h"
#include "core/heap.h"
#include "core/memory/kinds.h"
#include "core/name.h"
#include "os/probe.h"
#include "os/system.h"

_Static_assert(SHS_SLOT_ROOM <= SHS_INCOMING_ROOM, "a small message is copied out of its slot");

static int copy_out(const void *message, size_t length, const struct shs_memory *owner,
                    struct shs_memory **spill) {
  if (owner == NULL || owner->kind->method == SHS_NAME)
    return shs_name_spill(owner, message, length, spill);
  int status = shs_heap_alloc_beside(owner, length, spill);
  if (status == 0)
    memcpy((*spill)->base, message, length);
  return status;
}

static int append_reference(struct shs_slot *slot, struct shs_memory *spill,
                            enum shs_keeper keeper) {
  uint8_t reference[SHS_MAX_REFERENCE];
  struct shs_writer writer = shs_writer_on(reference, sizeof reference);
  int status = shs_reference_write(spill, &(struct shs_custody){.keeper = keeper}, &writer);
  if (status < 0)
    return status;
  size_t length = (size_t)(writer.at - reference);
  if (length > SHS_SLOT_ROOM - slot->length) {
    shs_reference_discard(reference, length);
    return shs_fail(EOVERFLOW, "the reference to a large message does not fit in its slot");
  }
  memcpy(slot->bytes + slot->length, reference, length);
  slot->length += (uint32_t)length;
  return 0;
}

static int refer_twice(struct shs_slot *slot, struct shs_memory *spill) {
  slot->length = 0;
  int status = append_reference(slot, spill, SHS_KEEPER_NONE);
  uint32_t hold_at = slot->length;
  if (status == 0)
    status = append_reference(slot, spill, SHS_KEEPER_PROCESS);
  if (status == 0)
    slot->hold_at = hold_at;
  return status;
}

int shs_entry_spill(struct shs_entry *message, const struct shs_memory *owner) {
  struct shs_memory *spill;
  int status = copy_out(message->bytes, message->length, owner, &spill);
  if (status < 0)
    return status;
  message->spilled = spill;
  return refer_twice(&message->spill, spill);
}

/* How many of `length` bytes from `at` lie before the arena's end. The rest wrap to its start. */
static size_t first_part(struct shs_arena arena, uint32_t at, size_t length) {
  size_t before_the_end = arena.size - (at & (arena.size - 1));
  return length < before_the_end ? length : before_the_end;
}

static uint8_t *address_in(struct shs_arena arena, uint32_t at) {
  return arena.bytes + (at & (arena.size - 1));
}

size_t shs_arena_room(struct shs_arena arena, const struct shs_slot *oldest) {
  if (oldest == NULL)
    return arena.size;
  uint32_t used = atomic_load_explicit(arena.tail, memory_order_relaxed) - oldest->arena_at;
  return used < arena.size ? arena.size - used : 0;
}

/* A reader with no lock who has seen any of the new bytes also sees the new tail. */
static void append(struct shs_arena arena, uint32_t at, const uint8_t *bytes, size_t length) {
  atomic_store_explicit(arena.tail, at + (uint32_t)length, memory_order_relaxed);
  atomic_thread_fence(memory_order_release);
  size_t first = first_part(arena, at, length);
  memcpy(address_in(arena, at), bytes, first);
  memcpy(arena.bytes, bytes + first, length - first);
}

void shs_slot_fill(struct shs_slot *slot, struct shs_arena arena, const struct shs_entry *message) {
  uint32_t hold_at = message->spill.hold_at;
  uint32_t tail = atomic_load_explicit(arena.tail, memory_order_relaxed);
  const void *bytes = hold_at != 0 ? message->spill.bytes : message->bytes;
  size_t length = hold_at != 0 ? message->spill.length : message->length;
  slot->length = (uint32_t)length;
  slot->hold_at = hold_at;
  slot->arena_at = tail;
  if (length <= SHS_SLOT_ROOM)
    memcpy(slot->bytes, bytes, length);
  else
    append(arena, tail, bytes, length);
}

static bool is_spilled(const struct shs_slot *slot) {
  return slot->hold_at != 0 && slot->hold_at < slot->length && slot->length <= SHS_SLOT_ROOM;
}

static int refuse_damaged(void) {
  return shs_fail(EBADMSG, "a message in the channel or topic is damaged");
}

static int read_spill(const struct shs_slot *slot, struct shs_incoming *incoming) {
  int status = shs_reference_resolve(slot->bytes, slot->hold_at, NULL, &incoming->block);
  if (status == -ESTALE || status == -ENOENT)
    return shs_fail(ESTALE, "the memory of a large message was removed before it was received");
  if (status < 0)
    return status;
  if (incoming->block->device != SHS_HOST) {
    shs_incoming_abort(incoming);
    return refuse_damaged();
  }
  incoming->bytes = incoming->block->base;
  incoming->length = incoming->block->bytes;
  return 0;
}

static int read_arena(struct shs_arena arena, uint32_t at, size_t length,
                      struct shs_incoming *incoming) {
  uint8_t *copy = incoming->room;
  if (length > sizeof incoming->room)
    incoming->allocated = copy = shs_os_alloc(length);
  if (copy == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot receive a message of %zu bytes", length);
  size_t first = first_part(arena, at, length);
  memcpy(copy, address_in(arena, at), first);
  memcpy(copy + first, arena.bytes, length - first);
  incoming->bytes = copy;
  incoming->length = length;
  return 0;
}

int shs_slot_read(const struct shs_slot *slot, struct shs_arena arena,
                  struct shs_incoming *incoming) {
  shs_incoming_init(incoming, NULL, 0);
  if (is_spilled(slot))
    return read_spill(slot, incoming);
  size_t length = slot->length;
  if (slot->hold_at != 0 || length > arena.size)
    return refuse_damaged();
  if (length > SHS_SLOT_ROOM)
    return read_arena(arena, slot->arena_at, length, incoming);
  incoming->bytes = memcpy(incoming->room, slot->bytes, length);
  incoming->length = length;
  return 0;
}

void shs_slot_transfer_spill(const struct shs_slot *slot, const struct shs_custody *custody) {
  if (is_spilled(slot))
    shs_reference_transfer(slot->bytes + slot->hold_at, slot->length - slot->hold_at, custody);
}

void shs_slot_drop_spill(const struct shs_slot *slot) {
  if (is_spilled(slot))
    shs_reference_discard(slot->bytes + slot->hold_at, slot->length - slot->hold_at);
}

/* The spill comes first, so that a repair can read the list of the other holds. */
void shs_slot_keep(const struct shs_slot *slot, struct shs_memory *owner, uint32_t tag,
                   const void *message, size_t length) {
  struct shs_custody custody = {.keeper = SHS_KEEPER_QUEUE, .queue = owner, .tag = tag};
  shs_slot_transfer_spill(slot, &custody);
  SHS_STEP("slot.keeping");
  shs_stored_keep(owner, tag, message, length);
}

/* As shs_slot_read, but it copies the message only if it wraps. The slot must not change. */
static int borrow(const struct shs_slot *slot, struct shs_arena arena,
                  struct shs_incoming *incoming) {
  size_t length = slot->length;
  bool is_in_slot = length <= SHS_SLOT_ROOM;
  if (slot->hold_at != 0 || (!is_in_slot && first_part(arena, slot->arena_at, length) < length))
    return shs_slot_read(slot, arena, incoming);
  shs_incoming_init(incoming, is_in_slot ? slot->bytes : address_in(arena, slot->arena_at), length);
  return 0;
}

void shs_slot_read_and_keep(const struct shs_slot *slot, struct shs_arena arena,
                            struct shs_memory *owner, uint32_t tag) {
  struct shs_incoming incoming;
  bool is_read = borrow(slot, arena, &incoming) == 0;
  shs_slot_keep(slot, owner, tag, is_read ? incoming.bytes : "", is_read ? incoming.length : 0);
  shs_incoming_abort(&incoming);
}

/* The spill goes last, since the other holds are listed in it. */
static bool drop(const struct shs_slot *slot, struct shs_arena arena, struct shs_memory *owner,
                 uint32_t tag, bool may_give_up) {
  struct shs_incoming incoming;
  int status = borrow(slot, arena, &incoming);
  if (may_give_up && (status == -EAGAIN || status == -EBUSY))
    return false;
  if (status == 0)
    shs_stored_drop(incoming.bytes, incoming.length);
  else
    shs_stored_drop_tagged(owner, tag);
  SHS_STEP("slot.dropping");
  shs_slot_drop_spill(slot);
  shs_incoming_abort(&incoming);
  return true;
}

void shs_slot_drop(const struct shs_slot *slot, struct shs_arena arena, struct shs_memory *owner,
                   uint32_t tag) {
  (void)drop(slot, arena, owner, tag, false);
}

bool shs_slot_try_drop(const struct shs_slot *slot, struct shs_arena arena,
                       struct shs_memory *owner, uint32_t tag) {
  return drop(slot, arena, owner, tag, true);
}

int shs_slot_move(const struct shs_slot *from, struct shs_arena from_arena, struct shs_slot *to,
                  struct shs_arena to_arena, size_t room) {
  struct shs_incoming incoming;
  int status = borrow(from, from_arena, &incoming);
  if (status < 0)
    return status;
  struct shs_entry message;
  shs_entry_init(&message, incoming.bytes, incoming.length);
  if (shs_entry_needs_arena(&message) && message.length > room)
    status = shs_entry_spill(&message, NULL);
  if (status == 0) {
    shs_slot_fill(to, to_arena, &message);
    shs_stored_loosen(message.bytes, message.length);
  }
  shs_entry_release(&message);
  shs_incoming_abort(&incoming);
  return status;
}
