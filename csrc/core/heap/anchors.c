/* Anchored blocks. The header lists them, and each entry changes only under its block's record
 * lock. When one is freed it stays in RECORD_CACHED, where any process finds it through
 * the list. */
#include "core/heap/internal.h"
#include "os/probe.h"
#include "os/system.h"

static uint64_t word_at(const struct heap *heap, uint32_t slot) {
  return atomic_load_explicit(&heap->header->anchors[slot].word, memory_order_relaxed);
}

static bool claim_slot(const struct heap *heap, uint32_t slot, uint32_t block) {
  struct heap_header *header = heap->header;
  uint32_t used = header->anchors_used;
  while (used <= slot && !atomic_compare_exchange_weak(&header->anchors_used, &used, slot + 1))
    continue;
  uint64_t unused = 0, word = hold_word(block, HOLD_ANCHOR, heap->seat.number);
  return atomic_compare_exchange_strong(&header->anchors[slot].word, &unused, word);
}

static bool add_anchor(const struct block_memory *state, struct shs_heap_anchor *anchor) {
  struct heap *heap = state->heap;
  struct record *record = shs_heap_lock_record(heap, state->block);
  uint32_t slot = 0;
  while (slot < HEAP_ANCHORS && (word_at(heap, slot) != 0 || !claim_slot(heap, slot, state->block)))
    slot++;
  if (slot < HEAP_ANCHORS) {
    heap->header->anchors[slot].size = record->extent.size;
    SHS_STEP("heap.anchor_listed");
    record->flags |= RECORD_ANCHORED;
    *anchor = (struct shs_heap_anchor){record->extent.size, heap, state->window, slot};
    heap->users++;
    state->window->users++;
  }
  shs_heap_unlock_record(record);
  return slot < HEAP_ANCHORS;
}

bool shs_heap_anchor(const struct shs_memory *block, struct shs_heap_anchor *anchor) {
  const struct block_memory *state = block_memory(block);
  shs_process_lock();
  bool is_anchored = shs_heap_prepare(state->heap) == 0 && add_anchor(state, anchor);
  shs_process_unlock();
  return is_anchored;
}

static bool is_last_anchor(const struct heap *heap, uint32_t slot, uint32_t block) {
  for (uint32_t other = 0; other < heap->header->anchors_used; other++)
    if (other != slot && hold_block(word_at(heap, other)) == block)
      return false;
  return true;
}

/* The entry goes last, so that a death at any step leaves it for the sweep to do all this again. */
void shs_heap_end_anchor(struct heap *heap, uint32_t slot) {
  uint32_t block = hold_block(word_at(heap, slot));
  struct record *record = record_at(heap, block);
  if (is_last_anchor(heap, slot, block))
    record->flags &= (uint8_t)~RECORD_ANCHORED;
  SHS_STEP("heap.anchor_lifted");
  heap->header->anchors[slot].word = 0;
  shs_heap_unlock_record(record);
  shs_heap_free_if_cached(heap, block);
}

void shs_heap_unanchor(const struct shs_heap_anchor *anchor) {
  shs_process_lock();
  shs_heap_lock_record(anchor->heap, hold_block(word_at(anchor->heap, anchor->slot)));
  shs_heap_end_anchor(anchor->heap, anchor->slot);
  shs_heap_leave_window(anchor->heap, anchor->window);
  shs_heap_leave(anchor->heap);
  shs_process_unlock();
}

uint32_t shs_heap_take_anchored(struct heap *heap, uint64_t least, uint64_t most) {
  uint32_t used = atomic_load_explicit(&heap->header->anchors_used, memory_order_relaxed);
  for (uint32_t slot = 0; slot < used; slot++) {
    uint64_t size = atomic_load_explicit(&heap->header->anchors[slot].size, memory_order_relaxed);
    uint32_t block = hold_block(word_at(heap, slot));
    if (size < least || size > most || block == 0 || block >= capacity(heap, RECORDS) ||
        state_of(record_at(heap, block)) != RECORD_CACHED)
      continue;
    struct record *record = shs_heap_lock_record(heap, block);
    if (state_of(record) == RECORD_CACHED && record->extent.size == size)
      return block;
    shs_heap_unlock_record(record);
  }
  return 0;
}

static bool (*_Atomic lift_idle)(void);

void shs_heap_on_shortage(bool (*lift)(void)) {
  lift_idle = lift;
}

bool shs_heap_lift_idle_anchors(void) {
  bool (*lift)(void) = lift_idle;
  return lift != NULL && lift();
}
