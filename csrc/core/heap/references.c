/* References to blocks and their ids: writing them, opening them, and passing their holds on. */
#include "core/base/error.h"
#include "core/heap/internal.h"
#include "core/memory/kinds.h"
#include "os/probe.h"
#include "os/system.h"

#define ID_BITS 64
#define ID_GENERATION_MASK (UINT64_MAX >> HEAP_INDEX_BITS)

struct __attribute__((packed)) reference {
  uint64_t generation;
  uint32_t block;
  /* `hold` is 0 when the reference keeps nothing alive. `nonce` is then the place of its issuer's
   * own hold, which is a quick sign that the block has a living holder. */
  uint32_t hold, nonce;
};

static int stale(void) {
  return shs_fail(ESTALE, "the storage is gone: every holder let it go");
}

/* False if this thread's bound on waiting passed. */
static bool flag_as_queue(struct block_memory *state) {
  struct record *record = shs_heap_try_record(state->heap, state->block);
  if (record == NULL)
    return false;
  record->flags |= RECORD_QUEUE;
  shs_heap_unlock_record(record);
  state->is_queue = true;
  return true;
}

/* Returns the word for a message's hold under `custody`. If a queue is to keep it, the queue's
 * record is flagged first. */
static uint64_t prepare_custody(struct heap *heap, uint32_t block,
                                const struct shs_custody *custody) {
  if (custody->keeper == SHS_KEEPER_PROCESS)
    return hold_word(block, HOLD_IN_PROCESS, heap->seat.number);
  const struct shs_memory *queue = custody->keeper == SHS_KEEPER_QUEUE ? custody->queue : NULL;
  if (queue != NULL && queue->kind->companion != NULL)
    queue = queue->kind->companion(queue);
  /* A queue can own only the holds of its own heap, and none on itself, or it would never be freed.
   */
  if (queue == NULL || queue->kind != &shs_heap_kind || block_memory(queue)->heap != heap ||
      block_memory(queue)->block == block)
    return hold_word(block, HOLD_MESSAGE, heap->seat.number);
  struct block_memory *state = block_memory(queue);
  if (!state->is_queue && !flag_as_queue(state))
    return hold_word(block, HOLD_MESSAGE, heap->seat.number);
  return hold_word(block, HOLD_QUEUED, state->block);
}

/* Adding a hold can do without the lock, so it waits only briefly. */
static struct record *lock_briefly(struct heap *heap, uint32_t block) {
  int64_t timeout = shs_heap_set_lock_timeout(SHS_HEAP_BRIEF_WAIT);
  struct record *record = shs_heap_try_record(heap, block);
  shs_heap_set_lock_timeout(timeout);
  return record;
}

static int issue_hold(struct heap *heap, const struct shs_custody *custody,
                      struct reference *reference) {
  int status = shs_heap_prepare(heap);
  if (status < 0)
    return status;
  uint64_t word = prepare_custody(heap, reference->block, custody);
  struct record *record = lock_briefly(heap, reference->block);
  int hold = record != NULL ? shs_heap_add_message_hold(heap, record, word, custody->tag)
                            : shs_heap_add_message_hold_unlocked(heap, word, custody->tag);
  if (hold > 0) {
    reference->hold = (uint32_t)hold;
    reference->nonce = message_hold_at(heap, (uint32_t)hold)->nonce;
  }
  if (record != NULL)
    shs_heap_unlock_record(record);
  return hold < 0 ? hold : 0;
}

int shs_heap_refer(struct shs_memory *memory, const struct shs_custody *custody,
                   struct shs_writer *writer) {
  const struct block_memory *state = block_memory(memory);
  struct heap_address address;
  struct reference reference = {.block = state->block, .generation = generation_of(memory)};
  shs_process_lock();
  shs_heap_address(state->heap, &address);
  state->heap->issued = true;
  int status = 0;
  if (custody->keeper == SHS_KEEPER_NONE || (custody->loan != 0 && custody->loan == memory->loan))
    reference.nonce = shs_heap_locate_hold(state->heap, state->hold);
  else
    status = issue_hold(state->heap, custody, &reference);
  shs_process_unlock();
  shs_put(writer, &address, sizeof address);
  shs_put(writer, &reference, sizeof reference);
  return status;
}

/* The word of the reference's hold, or 0 if it has none or that is used up. */
static uint64_t unused_hold(const struct heap *heap, const struct reference *reference) {
  if (reference->hold == 0 || reference->hold >= capacity(heap, MESSAGE_HOLDS))
    return 0;
  const struct message_hold *hold = message_hold_at(heap, reference->hold);
  uint64_t word = atomic_load_explicit(&hold->word, memory_order_acquire);
  return hold_block(word) == reference->block && hold->nonce == reference->nonce ? word : 0;
}

/* Whether the block of a locked record is live, with a generation that has these bits in `mask`. */
static bool is_current(const struct record *record, const struct reference *reference,
                       uint64_t mask) {
  return state_of(record) == RECORD_LIVE &&
         (atomic_load_explicit(&record->generation, memory_order_relaxed) & mask) ==
             reference->generation;
}

/* A counted reference to the memory that this process has for the block, or NULL. */
static struct shs_memory *find_block(const struct heap *heap, const struct reference *reference,
                                     uint64_t mask) {
  struct shs_memory *memory = shs_heap_memory_of(heap, reference->block);
  bool is_wanted = memory != NULL && (generation_of(memory) & mask) == reference->generation;
  return is_wanted && shs_memory_try_retain(memory) ? memory : NULL;
}

/* For a block that this process lacks. Success uses up the reference's hold, if it has one. */
static int open_anew(struct heap *heap, const struct reference *reference, uint64_t mask,
                     struct shs_memory **memory) {
  uint32_t block = reference->block;
  if (block >= capacity(heap, RECORDS))
    return stale();
  struct record *record = shs_heap_try_record(heap, block);
  if (record == NULL)
    return shs_heap_refuse_to_wait();
  int hold = is_current(record, reference, mask) ? shs_heap_add_hold(heap, record, block) : stale();
  int status = hold < 0 ? hold : shs_heap_make_memory(heap, block, (uint32_t)hold, memory);
  uint64_t word = status == 0 ? unused_hold(heap, reference) : 0;
  if (word != 0)
    shs_heap_remove_message_hold(heap, reference->hold, word);
  shs_heap_unlock_record(record);
  if (status < 0 && hold >= 0)
    shs_heap_drop_hold(heap, block, (uint32_t)hold, false);
  return status;
}

/* Whether a sweep may be changing the hold, since its sender has died. It then ends by itself. */
static bool can_lapse(const struct heap *heap, uint64_t word) {
  return hold_kind(word) != HOLD_QUEUED && hold_owner(word) != heap->seat.number &&
         (hold_kind(word) == HOLD_ORPHAN || !shs_heap_seat_is_live(heap, hold_owner(word)));
}

static void change_hold_unlocked(struct heap *heap, const struct reference *reference,
                                 uint64_t new_word, uint32_t tag) {
  uint64_t word = unused_hold(heap, reference);
  if (word != 0 && !can_lapse(heap, word) &&
      shs_heap_change_message_hold_unlocked(heap, reference->hold, word, new_word, tag))
    shs_heap_postpone(heap, reference->block, POSTPONED_SETTLE);
}

/* Hands a message's hold to `custody`, or drops it if that is NULL or keeps nothing. */
static void change_hold(struct heap *heap, const struct reference *reference,
                        const struct shs_custody *custody) {
  if (reference->hold == 0 || reference->block >= capacity(heap, RECORDS))
    return;
  bool drops = custody == NULL || custody->keeper == SHS_KEEPER_NONE;
  uint64_t word = drops ? 0 : prepare_custody(heap, reference->block, custody);
  struct record *record = shs_heap_try_record(heap, reference->block);
  if (record == NULL) {
    heap->issued |= !drops;
    change_hold_unlocked(heap, reference, word, drops ? 0 : custody->tag);
    return;
  }
  uint64_t unused = is_current(record, reference, UINT64_MAX) ? unused_hold(heap, reference) : 0;
  if (unused != 0 && drops) {
    shs_heap_remove_message_hold(heap, reference->hold, unused);
  } else if (unused != 0) {
    shs_heap_change_message_hold(heap, reference->hold, unused, word, custody->tag);
    /* This keeps the process attached. Detaching would count as its death, and end the hold. */
    heap->issued = true;
  }
  shs_heap_settle(heap, reference->block);
}

/* If this process has the block already and the reference has no hold, this takes no lock in the
 * heap. */
static int open_block(struct heap *heap, const struct reference *reference, uint64_t mask,
                      struct shs_memory **memory) {
  *memory = find_block(heap, reference, mask);
  if (*memory == NULL)
    return open_anew(heap, reference, mask, memory);
  change_hold(heap, reference, NULL);
  return 0;
}

/* A hold whose sender has died may have expired, and only a sweep finds that out. */
static void sweep_if_hold_can_lapse(struct heap *heap, const struct reference *reference) {
  if (reference->hold == 0 || reference->hold >= capacity(heap, MESSAGE_HOLDS))
    return;
  uint64_t word =
      atomic_load_explicit(&message_hold_at(heap, reference->hold)->word, memory_order_relaxed);
  if (hold_kind(word) == HOLD_ORPHAN ||
      (hold_kind(word) == HOLD_MESSAGE && hold_owner(word) != heap->seat.number))
    shs_heap_sweep_sometimes(heap);
}

static int enter_referenced(struct shs_reader *reader, struct reference *reference,
                            struct heap **heap) {
  struct heap_address address;
  shs_get(reader, &address, sizeof address);
  shs_get(reader, reference, sizeof *reference);
  if (reader->failed)
    return shs_fail(EBADMSG, "the reference to a heap storage is cut short");
  int status = shs_heap_enter(&address, heap);
  /* The sender's CPU wrote both of these last. Prefetching lets the two cache misses overlap. */
  if (status == 0 && reference->hold != 0 && reference->block < capacity(*heap, RECORDS) &&
      reference->hold < capacity(*heap, MESSAGE_HOLDS)) {
    prefetch_for_writing(record_at(*heap, reference->block));
    prefetch_for_writing(message_hold_at(*heap, reference->hold));
  }
  return status;
}

static int open_reference(struct shs_reader *reader, bool uses_hold, struct shs_memory **memory) {
  struct reference reference;
  struct heap *heap = NULL;
  shs_process_lock();
  int status = enter_referenced(reader, &reference, &heap);
  if (status == 0) {
    sweep_if_hold_can_lapse(heap, &reference);
    reference.hold = uses_hold ? reference.hold : 0;
    status = open_block(heap, &reference, UINT64_MAX, memory);
    shs_heap_leave(heap);
  }
  shs_process_unlock();
  return status;
}

static bool has_living_holder(const struct heap *heap, const struct reference *reference) {
  if (shs_heap_memory_of(heap, reference->block) != NULL)
    return true;
  uint32_t seat = shs_heap_holder_at(heap, reference->nonce, reference->block);
  return seat != 0 && shs_os_liveness_is_held(&heap->region, seat);
}

void shs_heap_sweep_for(const void *bytes, size_t length) {
  struct shs_reader reader = shs_reader_on(bytes, length);
  struct heap_address address;
  struct reference reference;
  shs_get(&reader, &address, sizeof address);
  shs_get(&reader, &reference, sizeof reference);
  shs_process_lock();
  for (struct heap *heap = shs_heaps; heap != NULL; heap = heap->next)
    if (heap->id == address.id && shs_heap_prepare(heap) == 0 &&
        !has_living_holder(heap, &reference))
      shs_heap_sweep_one(heap);
  shs_process_unlock();
}

int shs_heap_resolve(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                     struct shs_memory **memory) {
  (void)descriptors;
  return open_reference(reader, true, memory);
}

int shs_heap_peek(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                  struct shs_memory **memory) {
  (void)descriptors;
  return open_reference(reader, false, memory);
}

void shs_heap_transfer(struct shs_reader *reader, const struct shs_custody *custody) {
  struct reference reference;
  struct heap *heap = NULL;
  shs_process_lock();
  if (enter_referenced(reader, &reference, &heap) == 0) {
    change_hold(heap, &reference, custody);
    shs_heap_leave(heap);
  }
  shs_process_unlock();
}

void shs_heap_discard(struct shs_reader *reader) {
  shs_heap_transfer(reader, NULL);
}

uint64_t shs_heap_block_id(const struct shs_memory *block) {
  return generation_of(block) << HEAP_INDEX_BITS | block_memory(block)->block;
}

static int open_by_id(struct heap *heap, uint64_t id, int bits, struct shs_memory **memory) {
  struct reference reference = {.generation = id >> HEAP_INDEX_BITS,
                                .block = (uint32_t)id & ((UINT32_C(1) << HEAP_INDEX_BITS) - 1)};
  int status = open_block(heap, &reference, ID_GENERATION_MASK >> (ID_BITS - bits), memory);
  shs_heap_leave(heap);
  return status;
}

int shs_heap_open_block(const struct shs_memory *neighbour, uint64_t id,
                        struct shs_memory **memory) {
  struct heap *heap = NULL;
  shs_process_lock();
  int status = shs_heap_enter_known(block_memory(neighbour)->heap, &heap);
  if (status == 0)
    status = open_by_id(heap, id, ID_BITS, memory);
  shs_process_unlock();
  return status;
}

int shs_heap_open_own_block(uint64_t id, int bits, struct shs_memory **memory) {
  struct heap *heap = NULL;
  shs_process_lock();
  int status = shs_heap_enter_own(&heap);
  if (status == 0)
    status = open_by_id(heap, id, bits, memory);
  shs_process_unlock();
  return status;
}

int shs_heap_join(struct shs_os_handle handle, uint64_t id, struct shs_memory **memory) {
  struct heap *heap = NULL;
  shs_process_lock();
  int status = shs_heap_enter_inherited(handle, &heap);
  if (status == 0)
    status = open_by_id(heap, id, ID_BITS, memory);
  shs_process_unlock();
  return status;
}

static void drop_queued(struct heap *heap, uint32_t hold, uint64_t word, void *unused) {
  (void)unused;
  shs_heap_remove_message_hold(heap, hold, word);
  shs_heap_settle(heap, hold_block(word));
}

int shs_heap_drop_queued(const struct shs_memory *queue, uint32_t tag) {
  if (queue->kind != &shs_heap_kind)
    return 0;
  const struct block_memory *state = block_memory(queue);
  struct hold_search search = {HOLD_QUEUED, state->block, &tag, drop_queued, NULL};
  shs_process_lock();
  int status = shs_heap_prepare(state->heap);
  if (status == 0 && !shs_heap_search_message_holds(state->heap, &search))
    status = shs_heap_refuse_to_wait();
  shs_process_unlock();
  return status;
}
