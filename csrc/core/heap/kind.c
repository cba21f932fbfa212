/* Blocks as memories, and references to them. */
#include "core/error.h"
#include "core/heap/internal.h"
#include "core/kinds.h"
#include "core/zeroing.h"
#include "os/probe.h"
#include "os/system.h"

#define ID_BITS 64
#define ID_GENERATION_MASK (UINT64_MAX >> HEAP_INDEX_BITS)

struct __attribute__((packed)) reference {
  uint64_t generation;
  uint32_t block;
  uint32_t hold, nonce; /* `hold` is 0 when the reference keeps nothing alive */
};

_Static_assert(sizeof(struct block_memory) <= sizeof((struct shs_memory){0}.state), "it fits");

static int stale(void) {
  return shs_fail(ESTALE, "the storage is gone: every holder let it go");
}

static struct shs_memory_key key_of(uint64_t heap_id, uint32_t block, uint64_t generation) {
  return (struct shs_memory_key){{heap_id, generation, 0, block}};
}

static void drop_hold(struct heap *heap, uint32_t block, uint32_t hold) {
  shs_heap_remove_hold(heap, shs_heap_lock_record(heap, block), hold);
  shs_heap_settle(heap, block);
}

/* A memory for a block that cannot go meanwhile. It lacks its hold until `adopt`. */
static int map_block(struct heap *heap, uint32_t block, struct shs_memory **memory) {
  const struct record *record = record_at(heap, block);
  struct window *window = NULL;
  int status = shs_heap_enter_window(heap, &record->extent, &window);
  if (status < 0)
    return status;
  char *base = window->base + (record->extent.offset - window->start);
  *memory = shs_memory_new(&shs_heap_kind, base, record->bytes);
  if (*memory == NULL) {
    shs_heap_leave_window(heap, window);
    return -ENOMEM;
  }
  *block_memory(*memory) = (struct block_memory){.heap = heap, .window = window, .block = block};
  return 0;
}

static void adopt(struct shs_memory *memory, uint32_t hold) {
  struct block_memory *state = block_memory(memory);
  struct shs_memory_key key =
      key_of(state->heap->id, state->block, record_at(state->heap, state->block)->generation);
  state->holds[state->heap->side] = hold;
  state->heap->users++;
  shs_memory_remember(memory, &key);
}

/* On this process's own heap if `heap` is NULL. */
static int alloc_locked(struct heap *heap, size_t bytes, bool *is_zero,
                        struct shs_memory **memory) {
  int status = heap != NULL ? shs_heap_enter_known(heap, &heap) : shs_heap_enter_own(&heap);
  if (status < 0)
    return status;
  uint32_t hold = 0;
  int block = shs_heap_new_block(heap, bytes, &hold, is_zero);
  status = block < 0 ? block : map_block(heap, (uint32_t)block, memory);
  if (status == 0)
    adopt(*memory, hold);
  else if (block > 0)
    drop_hold(heap, (uint32_t)block, hold);
  shs_heap_leave(heap);
  return status;
}

static int alloc_own(size_t bytes, bool *is_zero, struct shs_memory **memory) {
  shs_process_lock();
  int status = alloc_locked(NULL, bytes, is_zero, memory);
  if (status == -EBADF) {
    /* The host closed every descriptor, as a daemon does. That heap cannot grow any more. */
    shs_heap_disown();
    status = alloc_locked(NULL, bytes, is_zero, memory);
  }
  shs_process_unlock();
  if (status == -ENOMEM && shs_heap_lift_idle_anchors()) {
    shs_process_lock();
    status = alloc_locked(NULL, bytes, is_zero, memory);
    shs_process_unlock();
  }
  return status;
}

int shs_heap_alloc(size_t bytes, bool zero, struct shs_memory **memory) {
  bool is_zero = false;
  int status = alloc_own(bytes, &is_zero, memory);
  if (status == 0 && zero && !is_zero)
    memset((*memory)->base, 0, bytes);
  return status;
}

int shs_heap_alloc_beside(const struct shs_memory *neighbour, size_t bytes,
                          struct shs_memory **memory) {
  bool is_zero = false;
  shs_process_lock();
  int status = alloc_locked(block_memory(neighbour)->heap, bytes, &is_zero, memory);
  shs_process_unlock();
  return status;
}

static int create(const struct shs_placement *placement, const struct shs_layout *layout,
                  size_t bytes, struct shs_memory **memory) {
  (void)layout;
  bool is_zero = false;
  int status = alloc_own(bytes, &is_zero, memory);
  if (status < 0)
    return status;
  bool needs_zeros = placement->zero && !is_zero;
  if (placement->contents != NULL)
    memcpy((*memory)->base, placement->contents, bytes);
  else if (needs_zeros && placement->zero_later && bytes >= SHS_LEAST_DEFERRED_BYTES)
    shs_memory_mark(*memory, SHS_MEMORY_UNZEROED);
  else if (needs_zeros)
    memset((*memory)->base, 0, bytes);
  return 0;
}

static void destroy(struct shs_memory *memory) {
  const struct block_memory *state = block_memory(memory);
  struct heap *heap = state->heap;
  shs_process_lock();
  if (state->holds[heap->side] != 0)
    drop_hold(heap, state->block, state->holds[heap->side]);
  shs_heap_leave_window(heap, state->window);
  shs_heap_leave(heap);
  shs_process_unlock();
}

static void add_flag(const struct block_memory *state, enum record_flag flag) {
  struct record *record = shs_heap_lock_record(state->heap, state->block);
  record->flags |= flag;
  shs_heap_unlock_record(record);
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
    add_flag(state, RECORD_QUEUE);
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

static int refer(struct shs_memory *memory, const struct shs_custody *custody,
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
  int status = map_block(heap, reference->block, memory);
  if (status < 0)
    return status;
  int hold = take_hold(heap, record, reference);
  if (hold < 0) {
    shs_heap_leave_window(heap, block_memory(*memory)->window);
    shs_memory_release_weak(*memory);
    return hold;
  }
  adopt(*memory, (uint32_t)hold);
  return 0;
}

static struct shs_memory *find_block(const struct heap *heap, uint32_t block, uint64_t generation) {
  struct shs_memory_key key = key_of(heap->id, block, generation);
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

static int resolve(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                   struct shs_memory **memory) {
  (void)descriptors;
  return open_reference(reader, true, memory);
}

static int peek(struct shs_reader *reader, const struct shs_descriptors *descriptors,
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

static void transfer(struct shs_reader *reader, const struct shs_custody *custody) {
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

static void discard(struct shs_reader *reader) {
  transfer(reader, NULL);
}

static int change_increfs(struct record *record, int change) {
  if (change < 0 && record->increfs == 0)
    return shs_fail(EINVAL, "decref without an outstanding incref");
  if (change > 0 && record->increfs == UINT32_MAX)
    return shs_fail(EOVERFLOW, "the limit of %u increfs is reached", UINT32_MAX);
  record->increfs += (uint32_t)change;
  return 0;
}

static int count(struct shs_memory *memory, int change) {
  const struct block_memory *state = block_memory(memory);
  shs_process_lock();
  int status = shs_heap_prepare(state->heap);
  if (status == 0) {
    struct record *record = shs_heap_lock_record(state->heap, state->block);
    status = change_increfs(record, change);
    SHS_STEP("heap.increfs_changed");
    shs_heap_unlock_record(record);
  }
  shs_process_unlock();
  return status;
}

const struct shs_kind shs_heap_kind = {.method = SHS_HEAP,
                                       .create = create,
                                       .destroy = destroy,
                                       .refer = refer,
                                       .resolve = resolve,
                                       .peek = peek,
                                       .discard = discard,
                                       .transfer = transfer,
                                       .count = count};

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

int shs_heap_descriptor(const struct shs_memory *block) {
  return shs_heap_joinable_file(block_memory(block)->heap);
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

void shs_heap_settle_beside(const struct shs_memory *block) {
  shs_process_lock();
  shs_heap_own_if_none(block_memory(block)->heap);
  shs_process_unlock();
}

void shs_heap_count_as_overhead(const struct shs_memory *block) {
  shs_process_lock();
  add_flag(block_memory(block), RECORD_OVERHEAD);
  shs_process_unlock();
}

uint64_t shs_heap_holds(const struct shs_memory *block) {
  const struct block_memory *state = block_memory(block);
  uint64_t holds = UINT32_MAX;
  shs_process_lock();
  if (shs_heap_prepare(state->heap) == 0) {
    struct record *record = shs_heap_lock_record(state->heap, state->block);
    holds = (uint64_t)record->holds + record->increfs + (record->flags & RECORD_PINNED ? 2 : 0);
    shs_heap_unlock_record(record);
  }
  shs_process_unlock();
  return holds;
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
