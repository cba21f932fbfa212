/* Blocks as memories: making them, counting them and letting them go. */
#include "core/base/error.h"
#include "core/heap/internal.h"
#include "core/memory/kinds.h"
#include "core/memory/zeroing.h"
#include "os/probe.h"
#include "os/system.h"

_Static_assert(sizeof(struct block_memory) <= sizeof((struct shs_memory){0}.state), "it fits");

static struct shs_memory **listing_of(const struct heap *heap, uint32_t block) {
  struct table_place place = place_in(RECORDS, block);
  return (struct shs_memory **)heap->memories.chunks[place.chunk] + place.within;
}

static int make_room_to_list(struct heap *heap, uint32_t block) {
  uint32_t chunk = place_in(RECORDS, block).chunk;
  char **listings = &heap->memories.chunks[chunk];
  if (*listings == NULL)
    *listings = shs_os_alloc_zeroed(chunk_entries(RECORDS, chunk), sizeof(struct shs_memory *));
  return *listings != NULL
             ? 0
             : shs_fail_system(-ENOMEM, "out of memory: cannot keep track of another storage");
}

int shs_heap_make_memory(struct heap *heap, uint32_t block, uint32_t hold,
                         struct shs_memory **made) {
  const struct record *record = record_at(heap, block);
  struct window *window = NULL;
  int status = make_room_to_list(heap, block);
  if (status == 0)
    status = shs_heap_enter_window(heap, &record->extent, &window);
  if (status < 0)
    return status;
  char *base = window->base + (record->extent.offset - window->start);
  SHS_ASSERT(shs_os_is_committed(base, record->bytes));
  struct shs_memory *memory = shs_memory_new(&shs_heap_kind, base, record->bytes);
  if (memory == NULL) {
    shs_heap_leave_window(heap, window);
    return -ENOMEM;
  }
  *block_memory(memory) =
      (struct block_memory){.heap = heap, .window = window, .block = block, .hold = hold};
  memory->key = (struct shs_memory_key){
      {heap->id, atomic_load_explicit(&record->generation, memory_order_relaxed), 0, block}};
  heap->users++;
  *made = *listing_of(heap, block) = memory;
  return 0;
}

void shs_heap_relist(struct shs_memory *memory) {
  SHS_ASSERT(shs_process_has_lock());
  *listing_of(block_memory(memory)->heap, block_memory(memory)->block) = memory;
}

void shs_heap_each_memory(void (*visit)(struct shs_memory *, void *), void *context) {
  SHS_ASSERT(shs_process_has_lock());
  for (const struct heap *heap = shs_heaps; heap != NULL; heap = heap->next) {
    for (uint32_t block = 1; block < capacity(heap, RECORDS); block++) {
      struct shs_memory *memory = shs_heap_memory_of(heap, block);
      if (memory != NULL)
        visit(memory, context);
    }
  }
}

/* On this process's own heap if `heap` is NULL. */
static int alloc_locked(struct heap *heap, size_t bytes, bool *is_zero,
                        struct shs_memory **memory) {
  int status = heap != NULL ? shs_heap_enter_known(heap, &heap) : shs_heap_enter_own(&heap);
  if (status < 0)
    return status;
  uint32_t hold = 0;
  int block = shs_heap_new_block(heap, bytes, &hold, is_zero);
  status = block < 0 ? block : shs_heap_make_memory(heap, (uint32_t)block, hold, memory);
  if (status == 0)
    block_memory(*memory)->is_made_here = true;
  else if (block > 0)
    shs_heap_drop_hold(heap, (uint32_t)block, hold, false);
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
  if (status == -ENOMEM && shs_heap_end_idle_anchors()) {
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

/* It is listed among the known memories, since that is where a fork looks for those to zero. */
static void zero_later(struct shs_memory *memory) {
  struct shs_memory_key key = memory->key;
  shs_process_lock();
  shs_memory_remember(memory, &key);
  shs_memory_mark(memory, SHS_MEMORY_UNZEROED);
  shs_process_unlock();
}

int shs_heap_create(const struct shs_placement *placement, const struct shs_layout *layout,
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
    zero_later(*memory);
  else if (needs_zeros)
    memset((*memory)->base, 0, bytes);
  return 0;
}

void shs_heap_destroy(struct shs_memory *memory) {
  const struct block_memory *state = block_memory(memory);
  struct heap *heap = state->heap;
  shs_process_lock();
  /* Another thread may have opened the block anew since the last reference went. */
  if (*listing_of(heap, state->block) == memory)
    *listing_of(heap, state->block) = NULL;
  shs_heap_drop_hold(heap, state->block, state->hold, state->is_made_here);
  shs_heap_leave_window(heap, state->window);
  shs_heap_leave(heap);
  shs_process_unlock();
}

static int change_increfs(struct record *record, int change) {
  if (change < 0 && record->increfs == 0)
    return shs_fail(EINVAL, "decref without an outstanding incref");
  if (change > 0 && record->increfs == UINT32_MAX)
    return shs_fail(EOVERFLOW, "the limit of %u increfs is reached", UINT32_MAX);
  record->increfs += (uint32_t)change;
  return 0;
}

int shs_heap_count(struct shs_memory *memory, int change) {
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

int shs_heap_export(const struct shs_memory *block, struct shs_os_handle *handle) {
  const struct heap *heap = block_memory(block)->heap;
  *handle = heap->region.handle;
  return shs_heap_check_joinable(heap);
}

void shs_heap_adopt_heap_of(const struct shs_memory *block) {
  shs_process_lock();
  shs_heap_own_if_none(block_memory(block)->heap);
  shs_process_unlock();
}

void shs_heap_count_as_overhead(const struct shs_memory *block) {
  shs_process_lock();
  struct record *record =
      shs_heap_lock_record(block_memory(block)->heap, block_memory(block)->block);
  record->flags |= RECORD_OVERHEAD;
  shs_heap_unlock_record(record);
  shs_process_unlock();
}

uint64_t shs_heap_holds(const struct shs_memory *block) {
  const struct block_memory *state = block_memory(block);
  uint64_t holds = UINT32_MAX;
  shs_process_lock();
  if (shs_heap_prepare(state->heap) == 0) {
    struct record *record = shs_heap_lock_record(state->heap, state->block);
    bool is_shared =
        (record->flags & RECORD_PERMANENT) || shs_heap_is_frozen(state->heap, state->hold);
    holds = (uint64_t)record->holds + record->increfs + (is_shared ? 2 : 0);
    shs_heap_unlock_record(record);
  }
  shs_process_unlock();
  return holds;
}

bool shs_heap_anchor(const struct shs_memory *block, struct shs_heap_anchor *anchor) {
  const struct block_memory *state = block_memory(block);
  shs_process_lock();
  bool is_anchored = shs_heap_prepare(state->heap) == 0 && shs_heap_add_anchor(state, anchor);
  shs_process_unlock();
  return is_anchored;
}

void shs_heap_unanchor(const struct shs_heap_anchor *anchor) {
  shs_process_lock();
  shs_heap_lock_record(anchor->heap, hold_block(anchor_word(anchor->heap, anchor->slot)));
  shs_heap_end_anchor(anchor->heap, anchor->slot);
  shs_heap_leave_window(anchor->heap, anchor->window);
  shs_heap_leave(anchor->heap);
  shs_process_unlock();
}
