/* Blocks as memories: making them, counting them and letting them go. */
#include "core/error.h"
#include "core/heap/internal.h"
#include "core/kinds.h"
#include "core/zeroing.h"
#include "os/probe.h"
#include "os/system.h"

_Static_assert(sizeof(struct block_memory) <= sizeof((struct shs_memory){0}.state), "it fits");

static void drop_hold(struct heap *heap, uint32_t block, uint32_t hold) {
  shs_heap_remove_hold(heap, shs_heap_lock_record(heap, block), hold);
  shs_heap_settle(heap, block);
}

int shs_heap_map_block(struct heap *heap, uint32_t block, struct shs_memory **memory) {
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

void shs_heap_adopt(struct shs_memory *memory, uint32_t hold) {
  struct block_memory *state = block_memory(memory);
  struct shs_memory_key key =
      block_key(state->heap->id, state->block, record_at(state->heap, state->block)->generation);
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
  status = block < 0 ? block : shs_heap_map_block(heap, (uint32_t)block, memory);
  if (status == 0)
    shs_heap_adopt(*memory, hold);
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

void shs_heap_add_flag(const struct block_memory *state, enum record_flag flag) {
  struct record *record = shs_heap_lock_record(state->heap, state->block);
  record->flags |= flag;
  shs_heap_unlock_record(record);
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
                                       .refer = shs_heap_refer,
                                       .resolve = shs_heap_resolve,
                                       .peek = shs_heap_peek,
                                       .discard = shs_heap_discard,
                                       .transfer = shs_heap_transfer,
                                       .count = count};

int shs_heap_descriptor(const struct shs_memory *block) {
  return shs_heap_joinable_file(block_memory(block)->heap);
}

void shs_heap_settle_beside(const struct shs_memory *block) {
  shs_process_lock();
  shs_heap_own_if_none(block_memory(block)->heap);
  shs_process_unlock();
}

void shs_heap_count_as_overhead(const struct shs_memory *block) {
  shs_process_lock();
  shs_heap_add_flag(block_memory(block), RECORD_OVERHEAD);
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
