/* Ending a change, and the holds that go with it. Those of the arriving message are dropped if the
 * change is undone, and those of the leaving one if it is committed. */
#include "core/message/stored.h"
#include "ipc/dict/table.h"

struct shs_dict_block *shs_table_damaged(struct shs_table *table) {
  static const struct shs_dict_block nothing;
  table->is_damaged = true;
  return (struct shs_dict_block *)&nothing;
}

static void note(struct shs_table *table, struct shs_dict_span *span, const void *message,
                 size_t length) {
  SHS_ASSERT(table->root->undo_length > 0);
  span->offset = (uint64_t)((const char *)message - (char *)table->header);
  atomic_signal_fence(memory_order_seq_cst);
  span->length = length;
  SHS_STEP("dict.noted");
}

void shs_table_note_leaving(struct shs_table *table, const void *message, size_t length) {
  if (!table->is_damaged)
    note(table, &table->root->leaving, message, length);
}

void shs_table_keep_arriving(struct shs_table *table, const void *message, size_t length) {
  if (table->is_damaged)
    return;
  table->root->has_holds = true;
  note(table, &table->root->arriving, message, length);
  shs_stored_keep(table->owner, 0, message, length);
  SHS_STEP("dict.kept");
}

static bool is_inside(const struct shs_table *table, uint64_t offset, uint64_t length) {
  return offset <= shs_table_bytes(table) && length <= shs_table_bytes(table) - offset;
}

static void settle(struct shs_table *table, struct shs_dict_span *staying,
                   struct shs_dict_span *going) {
  staying->length = 0;
  if (going->length == 0)
    return;
  if (table->root->has_holds && is_inside(table, going->offset, going->length))
    shs_stored_drop((char *)table->header + going->offset, going->length);
  SHS_STEP("dict.dropped");
  going->length = 0;
}

static void undo(struct shs_table *table) {
  struct shs_dict_root *root = table->root;
  settle(table, &root->leaving, &root->arriving);
  uint64_t length = root->undo_length < SHS_DICT_UNDO_ROOM ? root->undo_length : SHS_DICT_UNDO_ROOM;
  for (; length > 0; length--) {
    const struct shs_dict_undo *saved = &root->undo[length - 1];
    if (is_inside(table, saved->offset, sizeof saved->word))
      memcpy((char *)table->header + saved->offset, &saved->word, sizeof saved->word);
    SHS_STEP("dict.restored");
  }
  root->undo_length = 0;
}

void shs_table_repair(struct shs_table *table) {
  if (table->root->undo_length > 0)
    undo(table);
  else
    settle(table, &table->root->arriving, &table->root->leaving);
}

void shs_table_commit(struct shs_table *table) {
  SHS_ASSERT(shs_lock_is_held_here(&table->root->lock));
  SHS_STEP("dict.committing");
  if (!table->is_damaged)
    table->root->undo_length = 0;
  SHS_STEP("dict.committed");
  if (table->is_damaged || table->root->has_holds)
    shs_table_repair(table);
}
