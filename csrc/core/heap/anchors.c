/* Anchored blocks: see shs_heap_anchor. The header lists them, and an entry changes only under the
 * lock of its block's record. A freed one stays in RECORD_CACHED, where any process finds it
 * through that list. */
#include "core/heap/internal.h"
#include "os/probe.h"

static bool claim_slot(const struct heap *heap, uint32_t slot, uint32_t block) {
  struct heap_header *header = heap->header;
  uint32_t used = header->anchors_used;
  while (used <= slot && !atomic_compare_exchange_weak(&header->anchors_used, &used, slot + 1))
    continue;
  uint64_t unused = 0, word = hold_word(block, HOLD_ANCHOR, heap->seat.number);
  return atomic_compare_exchange_strong(&header->anchors[slot].word, &unused, word);
}

bool shs_heap_add_anchor(const struct block_memory *state, struct shs_heap_anchor *anchor) {
  struct heap *heap = state->heap;
  struct record *record = shs_heap_lock_record(heap, state->block);
  uint32_t slot = 0;
  while (slot < HEAP_ANCHORS &&
         (anchor_word(heap, slot) != 0 || !claim_slot(heap, slot, state->block)))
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

static bool is_last_anchor(const struct heap *heap, uint32_t slot, uint32_t block) {
  for (uint32_t other = 0; other < heap->header->anchors_used; other++)
    if (other != slot && hold_block(anchor_word(heap, other)) == block)
      return false;
  return true;
}

/* The entry is cleared last, so after a death at any step a sweep finds it and repeats this. */
void shs_heap_end_anchor(struct heap *heap, uint32_t slot) {
  uint32_t block = hold_block(anchor_word(heap, slot));
  struct record *record = record_at(heap, block);
  SHS_ASSERT(has_record_lock(heap, record));
  if (is_last_anchor(heap, slot, block))
    record->flags &= (uint8_t)~RECORD_ANCHORED;
  SHS_STEP("heap.anchor_lifted");
  heap->header->anchors[slot].word = 0;
  shs_heap_unlock_record(record);
  shs_heap_free_if_cached(heap, block);
}

static bool (*_Atomic end_idle_anchors)(void);

void shs_heap_on_shortage(bool (*end_idle)(void)) {
  end_idle_anchors = end_idle;
}

bool shs_heap_end_idle_anchors(void) {
  SHS_ASSERT(!shs_process_has_lock());
  bool (*end_idle)(void) = end_idle_anchors;
  return end_idle != NULL && end_idle();
}
