/* The free lists: extents binned by size, newest first, and joined with like neighbours. */
#include "core/heap/internal.h"
#include "os/probe.h"
#include "os/system.h"

/* How many extents of a request's own bin are tried, since some are too small for it. */
#define FIT_TRIES 8
/* Punching this much holds the lock for about a millisecond. */
#define COOLING_STEP (UINT64_C(8) << 20)
/* The most that one change needs: cooling the middle of an extent. */
#define RECORDS_PER_CHANGE 2

static uint32_t list_head(enum record_state state, uint32_t bin) {
  return 1 + (state == RECORD_COLD ? HEAP_BINS : 0) + bin;
}

static const struct extent *extent_at(const struct heap *heap, uint32_t index) {
  return &record_at(heap, index)->extent;
}

void shs_heap_start_lists(struct heap *heap) {
  for (uint32_t head = 1; head <= 2 * HEAP_BINS; head++)
    record_at(heap, head)->extent = (struct extent){.previous = head, .next = head};
  heap->header->totals.records = 1 + 2 * HEAP_BINS;
}

/* The log is read only after its writer's death, through the robust lock, so its writes need to be
 * in order for the compiler alone. SHS_STEP sees to that. */
static void set_log_length(struct heap *heap, uint32_t length) {
  SHS_STEP("heap.log_written");
  atomic_store_explicit(&heap->header->undo.length, length, memory_order_relaxed);
  SHS_STEP("heap.log_counted");
}

static void begin_change(struct heap *heap) {
  SHS_ASSERT(heap->has_allocator_lock && heap->header->undo.length == 0);
  heap->header->undo.totals = heap->header->totals;
  set_log_length(heap, 1);
}

static void end_change(struct heap *heap) {
  set_log_length(heap, 0);
}

static struct extent *edit(struct heap *heap, uint32_t index) {
  struct undo_log *log = &heap->header->undo;
  struct record *record = record_at(heap, index);
  uint32_t length = atomic_load_explicit(&log->length, memory_order_relaxed);
  SHS_ASSERT(length > 0 && length <= HEAP_UNDO_ROOM);
  log->entries[length - 1] = (struct undo_entry){index, state_of(record), record->extent};
  set_log_length(heap, length + 1);
  return &record->extent;
}

/* For a neighbour that may be live: its holders read its other fields and change its state. */
static void edit_links(struct heap *heap, uint32_t index, uint32_t before, uint32_t after) {
  struct undo_log *log = &heap->header->undo;
  struct extent *extent = &record_at(heap, index)->extent;
  uint32_t length = atomic_load_explicit(&log->length, memory_order_relaxed);
  SHS_ASSERT(length > 0 && length <= HEAP_UNDO_ROOM);
  log->entries[length - 1] = (struct undo_entry){
      index, UNDO_LINKS_ONLY, {.before = extent->before, .after = extent->after}};
  set_log_length(heap, length + 1);
  extent->before = before;
  extent->after = after;
}

/* Dying here is harmless: replaying the same entries gives the same result. */
static void undo_change(struct heap *heap) {
  const struct undo_log *log = &heap->header->undo;
  for (uint32_t length = log->length; length > 1; length--) {
    const struct undo_entry *entry = &log->entries[length - 2];
    struct record *record = record_at(heap, entry->record);
    record->extent.before = entry->extent.before;
    record->extent.after = entry->extent.after;
    if (entry->state != UNDO_LINKS_ONLY) {
      record->extent = entry->extent;
      set_state(record, (enum record_state)entry->state);
    }
    SHS_STEP("heap.entry_undone");
  }
  heap->header->totals = log->totals;
  end_change(heap);
}

int shs_heap_lock_allocator(struct heap *heap) {
  SHS_ASSERT(shs_process_has_lock() && !heap->has_allocator_lock);
  int status = shs_heap_lock_robust(&heap->header->allocator_lock);
  if (status < 0)
    return status;
  note_lock(&heap->has_allocator_lock, true);
  status = shs_heap_map_tables(heap);
  if (status < 0)
    shs_heap_unlock_allocator(heap);
  else if (atomic_load_explicit(&heap->header->undo.length, memory_order_relaxed) != 0)
    undo_change(heap);
  return status;
}

void shs_heap_unlock_allocator(struct heap *heap) {
  SHS_ASSERT(heap->has_allocator_lock);
  note_lock(&heap->has_allocator_lock, false);
  shs_os_robust_unlock(&heap->header->allocator_lock);
}

static int ensure_records(struct heap *heap) {
  const struct totals *totals = &heap->header->totals;
  if (totals->records + RECORDS_PER_CHANGE <= capacity(heap, RECORDS) ||
      (totals->spare != 0 && extent_at(heap, totals->spare)->next != 0))
    return 0;
  return shs_heap_grow_table(heap, RECORDS);
}

/* A record for `size` bytes at `offset`, linked by address after `before`. */
static uint32_t add_extent(struct heap *heap, uint32_t before, uint64_t offset, uint64_t size) {
  struct totals *totals = &heap->header->totals;
  uint32_t index = totals->spare != 0 ? totals->spare : totals->records++;
  struct extent *extent = edit(heap, index);
  totals->spare = extent->next;
  uint32_t after = before != 0 ? extent_at(heap, before)->after : 0;
  *extent = (struct extent){.offset = offset, .size = size, .before = before, .after = after};
  if (before != 0)
    edit_links(heap, before, extent_at(heap, before)->before, index);
  if (after != 0)
    edit_links(heap, after, index, extent_at(heap, after)->after);
  else
    totals->last = index;
  return index;
}

/* Cuts an unlisted extent down to `size`, and returns the rest. */
static uint32_t split(struct heap *heap, uint32_t index, uint64_t size) {
  struct extent *extent = edit(heap, index);
  uint64_t rest = extent->size - size;
  extent->size = size;
  return add_extent(heap, index, extent->offset + size, rest);
}

/* Makes an unlisted extent swallow the unlisted one after it. */
static void absorb_next(struct heap *heap, uint32_t index) {
  struct totals *totals = &heap->header->totals;
  struct extent *extent = edit(heap, index);
  uint32_t gone = extent->after;
  struct extent *swallowed = edit(heap, gone);
  extent->size += swallowed->size;
  extent->after = swallowed->after;
  if (extent->after != 0)
    edit_links(heap, extent->after, index, extent_at(heap, extent->after)->after);
  else
    totals->last = index;
  set_state(record_at(heap, gone), RECORD_SPARE);
  swallowed->next = totals->spare;
  totals->spare = gone;
}

static void enlist(struct heap *heap, uint32_t index, enum record_state state) {
  struct extent *extent = edit(heap, index);
  uint32_t bin = shs_heap_bin(extent->size), head = list_head(state, bin);
  heap->header->filled_bins[state == RECORD_COLD][bin / 64] |= UINT64_C(1) << (bin % 64);
  extent->previous = head;
  extent->next = extent_at(heap, head)->next;
  edit(heap, extent->next)->previous = index;
  edit(heap, head)->next = index;
  set_state(record_at(heap, index), state);
}

static void delist(struct heap *heap, uint32_t index) {
  SHS_ASSERT(state_of(record_at(heap, index)) == RECORD_WARM ||
             state_of(record_at(heap, index)) == RECORD_COLD);
  const struct extent *extent = extent_at(heap, index);
  edit(heap, extent->previous)->next = extent->next;
  edit(heap, extent->next)->previous = extent->previous;
}

/* Neighbours by address do not touch when a table's chunk lies between them. */
static bool can_join(const struct heap *heap, uint32_t low, uint32_t high, uint32_t neighbour,
                     enum record_state state) {
  return neighbour != 0 && state_of(record_at(heap, neighbour)) == state &&
         extent_at(heap, low)->offset + extent_at(heap, low)->size == extent_at(heap, high)->offset;
}

static void join_and_enlist(struct heap *heap, uint32_t index, enum record_state state) {
  uint32_t before = extent_at(heap, index)->before, after = extent_at(heap, index)->after;
  if (can_join(heap, index, after, after, state)) {
    delist(heap, after);
    absorb_next(heap, index);
  }
  if (can_join(heap, before, index, before, state)) {
    delist(heap, before);
    absorb_next(heap, before);
    index = before;
  }
  enlist(heap, index, state);
}

/* The newest extent of the first filled bin from `bin` on, or 0. It runs between changes only, so
 * that an undo never refills a list whose bit it cleared. */
static uint32_t first_from_bin(struct heap *heap, enum record_state state, uint32_t bin) {
  uint64_t *filled = heap->header->filled_bins[state == RECORD_COLD];
  while (bin < HEAP_BINS) {
    uint64_t bits = filled[bin / 64] >> (bin % 64);
    if (bits == 0) {
      bin = (bin / 64 + 1) * 64;
      continue;
    }
    bin += (uint32_t)__builtin_ctzll(bits);
    uint32_t head = list_head(state, bin);
    if (extent_at(heap, head)->next != head)
      return extent_at(heap, head)->next;
    filled[bin / 64] &= ~(UINT64_C(1) << (bin % 64));
  }
  return 0;
}

static uint32_t find_fit(struct heap *heap, enum record_state state, uint64_t size,
                         uint32_t tries) {
  uint32_t bin = shs_heap_bin(size), head = list_head(state, bin);
  uint32_t index = extent_at(heap, head)->next;
  for (uint32_t i = 0; i < tries && index != head; i++, index = extent_at(heap, index)->next)
    if (extent_at(heap, index)->size >= size)
      return index;
  return first_from_bin(heap, state, bin + 1);
}

static void own(struct heap *heap, uint32_t index, enum record_state state) {
  struct record *record = record_at(heap, index);
  heap->header->totals.taken += edit(heap, index)->size;
  take_ownership(heap, record, state);
}

static int take(struct heap *heap, enum record_state state, uint64_t size, uint32_t tries) {
  SHS_ASSERT(heap->has_allocator_lock);
  uint32_t index = find_fit(heap, state, size, tries);
  int status = index == 0 || extent_at(heap, index)->size == size ? 0 : ensure_records(heap);
  if (index == 0 || status < 0)
    return status;
  begin_change(heap);
  delist(heap, index);
  if (extent_at(heap, index)->size > size)
    enlist(heap, split(heap, index, size), state);
  if (state == RECORD_WARM)
    heap->header->totals.warm -= size;
  own(heap, index, state == RECORD_WARM ? RECORD_OWNED : RECORD_UNBACKED);
  end_change(heap);
  return (int)index;
}

int shs_heap_take_warm(struct heap *heap, uint64_t size, bool is_thorough) {
  return take(heap, RECORD_WARM, size, is_thorough ? UINT32_MAX : FIT_TRIES);
}

int shs_heap_take_cold(struct heap *heap, uint64_t size) {
  int block = take(heap, RECORD_COLD, size, FIT_TRIES);
  if (block == 0)
    block = ensure_records(heap);
  if (block != 0)
    return block;
  uint64_t offset = heap->header->top;
  heap->header->top += size;
  begin_change(heap);
  uint32_t index = add_extent(heap, heap->header->totals.last, offset, size);
  own(heap, index, RECORD_UNBACKED);
  end_change(heap);
  return (int)index;
}

void shs_heap_put_back(struct heap *heap, uint32_t block) {
  SHS_ASSERT(is_owned_as(heap, record_at(heap, block), RECORD_OWNED) ||
             is_owned_as(heap, record_at(heap, block), RECORD_UNBACKED));
  uint64_t size = extent_at(heap, block)->size;
  begin_change(heap);
  SHS_ASSERT(heap->header->totals.taken >= size);
  heap->header->totals.taken -= size;
  heap->header->totals.warm += size;
  join_and_enlist(heap, block, RECORD_WARM);
  end_change(heap);
  count_owned(heap, -1);
}

bool shs_heap_punch_and_put_back(struct heap *heap, uint32_t block) {
  SHS_ASSERT(heap->has_allocator_lock);
  SHS_ASSERT(is_owned_as(heap, record_at(heap, block), RECORD_UNBACKED));
  const struct extent *extent = extent_at(heap, block);
  int status = shs_heap_check_region(heap);
  heap->cannot_punch =
      status == 0 && shs_os_region_discard(&heap->region, extent->offset, extent->size) < 0;
  if (status < 0 || heap->cannot_punch)
    return false;
  begin_change(heap);
  heap->header->totals.taken -= extent->size;
  join_and_enlist(heap, block, RECORD_COLD);
  end_change(heap);
  count_owned(heap, -1);
  return true;
}

static uint32_t take_range(struct heap *heap, uint32_t index, uint64_t start, uint64_t end) {
  const struct extent *extent = extent_at(heap, index);
  begin_change(heap);
  delist(heap, index);
  if (end < extent->offset + extent->size)
    enlist(heap, split(heap, index, end - extent->offset), RECORD_WARM);
  uint32_t taken = index;
  if (start > extent->offset) {
    taken = split(heap, index, start - extent->offset);
    enlist(heap, index, RECORD_WARM);
  }
  heap->header->totals.warm -= end - start;
  own(heap, taken, RECORD_UNBACKED);
  end_change(heap);
  return taken;
}

/* Punches up to a step of whole pages from the end of a warm extent. They leave the warm lists
 * first, so that no death can leave an extent there with nothing behind it. */
static bool cool_extent(struct heap *heap, uint32_t index) {
  const struct extent *extent = extent_at(heap, index);
  uint64_t page = shs_os_page_size();
  uint64_t start = round_up(extent->offset, page), end = (extent->offset + extent->size) & -page;
  if (ensure_records(heap) < 0)
    return false;
  uint32_t block =
      take_range(heap, index, end - start > COOLING_STEP ? end - COOLING_STEP : start, end);
  if (shs_heap_punch_and_put_back(heap, block))
    return true;
  shs_heap_put_back(heap, block);
  return false;
}

static bool covers_a_page(const struct extent *extent) {
  uint64_t page = shs_os_page_size();
  return round_up(extent->offset, page) + page <= extent->offset + extent->size;
}

/* From this bin on, every extent covers a whole page. */
static uint32_t first_large_bin(void) {
  return shs_heap_bin(2 * shs_os_page_size());
}

bool shs_heap_cool_large(struct heap *heap) {
  SHS_ASSERT(heap->has_allocator_lock);
  for (uint32_t bin = HEAP_BINS - 1; bin >= first_large_bin(); bin--) {
    uint32_t head = list_head(RECORD_WARM, bin), oldest = extent_at(heap, head)->previous;
    if (oldest != head)
      return cool_extent(heap, oldest);
  }
  return false;
}

void shs_heap_cool_small(struct heap *heap) {
  SHS_ASSERT(heap->has_allocator_lock);
  for (uint32_t bin = shs_heap_bin(shs_os_page_size()); bin < first_large_bin(); bin++) {
    uint32_t head = list_head(RECORD_WARM, bin);
    for (uint32_t index = extent_at(heap, head)->next, next; index != head; index = next) {
      next = extent_at(heap, index)->next;
      if (covers_a_page(extent_at(heap, index)) && !cool_extent(heap, index))
        return;
    }
  }
}
