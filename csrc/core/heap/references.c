/* References to blocks and their ids: writing them, opening them, and passing their holds on. */
#include "core/error.h"
#include "core/heap/internal.h"
#include "core/kinds.h"
#include "os/probe.h"

#define ID_BITS 64
#define ID_GENERATION_MASK (UINT64_MAX >> HEAP_INDEX_BITS)

struct __attribute__((packed)) reference {
  uint64_t generation;
  uint32_t block;
  uint32_t hold, nonce; /* `hold` is 0 when the reference keeps nothing alive */
};

static int stale(void) {
  return shs_fail(ESTALE, "the storage is gone: every holder let it go");
}

/* Marks a queue before it gets a message's hold. Returns the word of that hold. */
static uint64_t prepare_custody(struct heap *heap, uint32_t block,
                                const struct shs_custody *custody) {
  if (custody->keeper == SHS_KEEPER_PROCESS)
    return hold_word(block, HOLD_DRAFT, heap->seat.number);
  const struct shs_memory *queue = custody->keeper == SHS_KEEPER_QUEUE ? custody->queue : NULL;
  /* A queue that held itself would never be freed. */
  if (queue == NULL || queue->kind != &shs_heap_kind || block_memory(queue)->heap != heap ||
      block_memory(queue)->block == block)
    return hold_word(block, HOLD_MESSAGE, heap->seat.number);
  struct block_memory *state = block_memory(queue);
  if (!state->is_queue) {
    shs_heap_add_flag(state, RECORD_QUEUE);
    state->is_queue = true;
  }
  return hold_word(block, HOLD_QUEUED, state->block);
}

static int issue_hold(struct heap *heap, const struct shs_custody *custody,
                      struct reference *reference) {
  int status = shs_heap_prepare(heap);
  if (status < 0)
    return status;
  uint64_t word = prepare_custody(heap, reference->block, custody);
  struct record *record = shs_heap_lock_record(heap, reference->block);
  int hold = shs_heap_add_hold(heap, record, word, custody->tag);
  if (hold > 0) {
    reference->hold = (uint32_t)hold;
    reference->nonce = hold_at(heap, (uint32_t)hold)->nonce;
  }
  shs_heap_unlock_record(record);
  return hold < 0 ? hold : 0;
}

int shs_heap_refer(struct shs_memory *memory, const struct shs_custody *custody,
                   struct shs_writer *writer) {
  const struct block_memory *state = block_memory(memory);
  struct heap_address address;
  struct reference reference = {.block = state->block, .generation = memory->key.words[1]};
  shs_process_lock();
  shs_heap_address(state->heap, &address);
  state->heap->issued = true;
  int status =
      custody->keeper == SHS_KEEPER_NONE ? 0 : issue_hold(state->heap, custody, &reference);
  shs_process_unlock();
  shs_put(writer, &address, sizeof address);
  shs_put(writer, &reference, sizeof reference);
  return status;
}

/* Needs the block's record locked. */
static bool has_unused_hold(const struct heap *heap, const struct reference *reference) {
  if (reference->hold == 0 || reference->hold >= heap->holds.capacity)
    return false;
  const struct hold *hold = hold_at(heap, reference->hold);
  uint64_t word = atomic_load_explicit(&hold->word, memory_order_relaxed);
  return hold_block(word) == reference->block && hold_kind(word) != HOLD_PROCESS &&
         hold->nonce == reference->nonce;
}

/* Locks the record of a live block whose generation has these bits under `mask`; else NULL. */
static struct record *lock_live(struct heap *heap, const struct reference *reference,
                                uint64_t mask) {
  if (reference->block >= heap->records.capacity)
    return NULL;
  struct record *record = shs_heap_lock_record(heap, reference->block);
  if (state_of(record) == RECORD_LIVE && (record->generation & mask) == reference->generation)
    return record;
  shs_heap_unlock_record(record);
  return NULL;
}

/* The message's hold becomes the process's, or else it gets a new one. */
static int take_hold(struct heap *heap, struct record *record, const struct reference *reference) {
  uint64_t word = hold_word(reference->block, HOLD_PROCESS, heap->seat.number);
  if (!has_unused_hold(heap, reference))
    return shs_heap_add_hold(heap, record, word, 0);
  atomic_store_explicit(&hold_at(heap, reference->hold)->word, word, memory_order_release);
  SHS_STEP("heap.hold_received");
  return (int)reference->hold;
}

static int open_new(struct heap *heap, struct record *record, const struct reference *reference,
                    struct shs_memory **memory) {
  int status = shs_heap_map_block(heap, reference->block, memory);
  if (status < 0)
    return status;
  int hold = take_hold(heap, record, reference);
  if (hold < 0) {
    shs_heap_leave_window(heap, block_memory(*memory)->window);
    shs_memory_release_weak(*memory);
    return hold;
  }
  shs_heap_adopt(*memory, (uint32_t)hold);
  return 0;
}

static struct shs_memory *find_block(const struct heap *heap, uint32_t block, uint64_t generation) {
  struct shs_memory_key key = block_key(heap->id, block, generation);
  return shs_memory_find(&shs_heap_kind, &key);
}

static int open_block(struct heap *heap, const struct reference *reference, uint64_t mask,
                      struct shs_memory **memory) {
  struct record *record = lock_live(heap, reference, mask);
  if (record == NULL)
    return stale();
  int status = 0;
  *memory = find_block(heap, reference->block, record->generation);
  if (*memory == NULL)
    status = open_new(heap, record, reference, memory);
  else if (has_unused_hold(heap, reference))
    shs_heap_remove_hold(heap, record, reference->hold);
  shs_heap_unlock_record(record);
  return status;
}

/* A sender's death is noticed only by sweeping, and a hold that has lapsed must not be honoured. */
static void sweep_if_hold_can_lapse(struct heap *heap, const struct reference *reference) {
  if (reference->hold == 0 || reference->hold >= heap->holds.capacity)
    return;
  uint64_t word = atomic_load_explicit(&hold_at(heap, reference->hold)->word, memory_order_relaxed);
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
  return shs_heap_enter(&address, heap);
}

static int resolve_in(struct heap *heap, const struct reference *reference,
                      struct shs_memory **memory) {
  /* With no hold to use up, memory that this process has needs no shared state at all. */
  *memory = reference->hold == 0 ? find_block(heap, reference->block, reference->generation) : NULL;
  return *memory != NULL ? 0 : open_block(heap, reference, UINT64_MAX, memory);
}

static int open_reference(struct shs_reader *reader, bool uses_hold, struct shs_memory **memory) {
  struct reference reference;
  struct heap *heap = NULL;
  shs_process_lock();
  int status = enter_referenced(reader, &reference, &heap);
  if (status == 0) {
    sweep_if_hold_can_lapse(heap, &reference);
    reference.hold = uses_hold ? reference.hold : 0;
    status = resolve_in(heap, &reference, memory);
    shs_heap_leave(heap);
  }
  shs_process_unlock();
  return status;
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

/* Hands a message's hold to `custody`, or drops it if that is NULL or keeps nothing. */
static void change_hold(struct heap *heap, const struct reference *reference,
                        const struct shs_custody *custody) {
  bool drops = custody == NULL || custody->keeper == SHS_KEEPER_NONE;
  uint64_t word = drops ? 0 : prepare_custody(heap, reference->block, custody);
  struct record *record = lock_live(heap, reference, UINT64_MAX);
  if (record == NULL)
    return;
  bool is_unused = has_unused_hold(heap, reference);
  if (is_unused && drops) {
    shs_heap_remove_hold(heap, record, reference->hold);
  } else if (is_unused) {
    struct hold *hold = hold_at(heap, reference->hold);
    atomic_store_explicit(&hold->tag, custody->tag, memory_order_relaxed);
    SHS_STEP("heap.hold_tagged");
    atomic_store_explicit(&hold->word, word, memory_order_release);
    /* Leaving the heap would count as this process's death, and end the hold. */
    heap->issued = true;
  }
  shs_heap_settle(heap, reference->block);
}

void shs_heap_transfer(struct shs_reader *reader, const struct shs_custody *custody) {
  struct reference reference;
  struct heap *heap = NULL;
  shs_process_lock();
  if (enter_referenced(reader, &reference, &heap) == 0) {
    if (reference.hold != 0)
      change_hold(heap, &reference, custody);
    shs_heap_leave(heap);
  }
  shs_process_unlock();
}

void shs_heap_discard(struct shs_reader *reader) {
  shs_heap_transfer(reader, NULL);
}

uint64_t shs_heap_block_id(const struct shs_memory *block) {
  return block->key.words[1] << HEAP_INDEX_BITS | block_memory(block)->block;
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

int shs_heap_join(int fd, uint64_t id, struct shs_memory **memory) {
  struct heap *heap = NULL;
  shs_process_lock();
  int status = shs_heap_enter_inherited(fd, &heap);
  if (status == 0)
    status = open_by_id(heap, id, ID_BITS, memory);
  shs_process_unlock();
  return status;
}

static void drop_queued(struct heap *heap, uint32_t queue, uint32_t tag) {
  for (uint32_t i = 1; i < heap->holds.capacity; i++) {
    const struct hold *hold = hold_at(heap, i);
    uint64_t word = atomic_load_explicit(&hold->word, memory_order_acquire);
    if (hold_kind(word) != HOLD_QUEUED || hold_owner(word) != queue || hold->tag != tag)
      continue;
    struct record *record = shs_heap_lock_hold(heap, i, word);
    if (record == NULL)
      continue;
    if (hold->tag == tag)
      shs_heap_remove_hold(heap, record, i);
    shs_heap_settle(heap, hold_block(word));
  }
}

void shs_heap_drop_queued(const struct shs_memory *queue, uint32_t tag) {
  if (queue->kind != &shs_heap_kind)
    return;
  shs_process_lock();
  if (shs_heap_prepare(block_memory(queue)->heap) == 0)
    drop_queued(block_memory(queue)->heap, block_memory(queue)->block, tag);
  shs_process_unlock();
}
