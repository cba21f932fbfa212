/* One call's view of a dictionary's table, for use under its lock.
 *
 * A change saves each word in the root's undo log before it overwrites it, and is committed by the
 * one store that empties the log. Whoever finds the lock's owner dead puts the saved words back.
 *
 * A named table may have been damaged, so every place that is read from it is checked. A bad one
 * sets `is_damaged` and leads to an empty block. Nothing is written after that, so a caller need
 * only check at the end. */
#ifndef SHS_IPC_DICT_TABLE_H
#define SHS_IPC_DICT_TABLE_H

#include "ipc/dict/layout.h"
#include "os/probe.h"

#define SHS_DICT_LEAST_UNITS ((uint32_t)sizeof(struct shs_dict_block) / SHS_DICT_UNIT)

struct shs_table {
  struct shs_memory *owner; /* the dictionary's own memory */
  struct shs_dict_root *root;
  struct shs_dict_table_header *header;
  /* A binary tree, from index 1, whose leaves are the groups of buckets. No entry expires before
   * its leaf's time, and no node is earlier than its parent. */
  int64_t *expiries;
  uint32_t *buckets;
  uint32_t group_count;
  uint32_t first, end; /* the units that are blocks */
  bool is_damaged;
};

static inline void shs_table_place(struct shs_table *table, void *base, size_t bytes) {
  size_t groups = bytes > SHS_DICT_BYTES_PER_GROUP ? bytes / SHS_DICT_BYTES_PER_GROUP : 1;
  table->header = base;
  table->expiries = (int64_t *)(table->header + 1);
  table->buckets = (uint32_t *)(table->expiries + 2 * groups);
  table->group_count = (uint32_t)groups;
  char *blocks = (char *)(table->buckets + groups * SHS_DICT_BUCKETS_PER_GROUP);
  table->first = (uint32_t)((size_t)(blocks - (char *)base) / SHS_DICT_UNIT);
  table->end = (uint32_t)(bytes / SHS_DICT_UNIT);
  table->is_damaged = false;
}

static inline uint64_t shs_table_bytes(const struct shs_table *table) {
  return (uint64_t)table->end * SHS_DICT_UNIT;
}

/* It rises with the hash, so the buckets of a table of any size have their keys in one order. */
static inline uint32_t shs_table_bucket(const struct shs_table *table, uint32_t hash) {
  return (uint32_t)((uint64_t)hash * table->group_count * SHS_DICT_BUCKETS_PER_GROUP >> 32);
}

/* undo.c */

/* Sets `is_damaged`, and gives a block of zeros that must not be written. */
struct shs_dict_block *shs_table_damaged(struct shs_table *table);
/* Notes a message that the change in progress removes, for the commit to drop its holds. */
void shs_table_note_leaving(struct shs_table *table, const void *message, size_t length);
/* Ties the holds of a message in the table to the dictionary. It is the last step of a change. */
void shs_table_keep_arriving(struct shs_table *table, const void *message, size_t length);
/* Ends a change: commits it, or undoes it if the table has proved damaged. */
void shs_table_commit(struct shs_table *table);
/* Undoes the change of a dead process, or finishes it if it was committed. Repeatable. */
void shs_table_repair(struct shs_table *table);

/* Saves so many aligned words, from the one that `address` is in. False if they must not be
 * written. */
static inline bool shs_table_save_words(struct shs_table *table, const void *address,
                                        size_t count) {
  struct shs_dict_root *root = table->root;
  const char *base = (const char *)table->header;
  uint64_t length = root->undo_length;
  if (table->is_damaged || length > SHS_DICT_UNDO_ROOM - count) {
    table->is_damaged = true;
    return false;
  }
  uint64_t offset = (uint64_t)((const char *)address - base) & ~UINT64_C(7);
  for (size_t i = 0; i < count; i++, offset += sizeof(uint64_t)) {
    root->undo[length + i].offset = offset;
    memcpy(&root->undo[length + i].word, base + offset, sizeof(uint64_t));
  }
  atomic_signal_fence(memory_order_seq_cst);
  root->undo_length = length + count;
  SHS_STEP("dict.saved");
  return true;
}

static inline bool shs_table_save(struct shs_table *table, const void *address) {
  return shs_table_save_words(table, address, 1);
}

static inline void shs_table_set(struct shs_table *table, uint32_t *field, uint32_t value) {
  if (shs_table_save(table, field))
    *field = value;
}

/* Blocks and entries */

static inline struct shs_dict_block *shs_table_block(struct shs_table *table, uint32_t at) {
  if (at < table->first || at > table->end - SHS_DICT_LEAST_UNITS)
    return shs_table_damaged(table);
  struct shs_dict_block *block = (void *)((char *)table->header + (size_t)at * SHS_DICT_UNIT);
  bool fits = block->units >= SHS_DICT_LEAST_UNITS && block->units <= table->end - at;
  return fits ? block : shs_table_damaged(table);
}

static inline uint32_t shs_key_form(const struct shs_datum *key) {
  return (uint32_t)key->length << 4 | key->kind;
}

static inline uint64_t shs_entry_units(uint64_t key_length, uint64_t value_length) {
  uint64_t bytes = sizeof(struct shs_dict_block) + (key_length + 7) / 8 * 8 + value_length;
  return (bytes + SHS_DICT_UNIT - 1) / SHS_DICT_UNIT;
}

static inline struct shs_datum shs_entry_key(const struct shs_dict_block *entry) {
  return (struct shs_datum){entry->form >> 4 & 15, entry + 1, entry->form >> 8};
}

static inline struct shs_datum shs_entry_value(const struct shs_dict_block *entry) {
  const char *bytes = (const char *)(entry + 1) + (size_t)((entry->form >> 8) + 7) / 8 * 8;
  return (struct shs_datum){entry->form & 15, bytes, entry->value_length};
}

static inline struct shs_dict_block *shs_table_entry(struct shs_table *table, uint32_t at) {
  struct shs_dict_block *entry = shs_table_block(table, at);
  bool fits = shs_entry_units(entry->form >> 8, entry->value_length) <= entry->units;
  return entry->form != 0 && fits ? entry : shs_table_damaged(table);
}

/* Counts a step along a list. False once there have been so many that it must be a circle. */
static inline bool shs_table_step(struct shs_table *table, uint32_t *steps) {
  table->is_damaged |= ++*steps > table->end;
  return !table->is_damaged;
}

static inline bool shs_table_may_hold(const struct shs_table *table, enum shs_datum_kind kind) {
  return kind == SHS_DATUM_MESSAGE && table->root->has_holds;
}

/* blocks.c */

/* Takes a free block, and gives it a `form`. With no room it gives 0, and has changed
 * nothing. It must come before any other step of its change, since the bytes that the caller writes
 * into the block are not saved. */
uint32_t shs_table_allocate(struct shs_table *table, uint64_t units, uint32_t form);
/* Frees what a block has beyond `units`. */
void shs_table_trim(struct shs_table *table, uint32_t at, uint32_t units);
/* The key and the value stay readable until the next allocation. */
void shs_table_free(struct shs_table *table, uint32_t at);
/* For a table that is being built: makes all from `at` one free block. */
void shs_table_free_rest(struct shs_table *table, uint32_t at, uint32_t units_before);

/* entries.c */

/* Where a key is, or would go. */
struct shs_place {
  uint32_t hash;
  uint32_t *link;               /* it leads to the entry, or ends the bucket */
  struct shs_dict_block *entry; /* NULL if there is none; it may have expired */
};

static inline void shs_table_find(struct shs_table *table, const struct shs_datum *key,
                                  struct shs_place *place) {
  place->link = &table->buckets[shs_table_bucket(table, place->hash)];
  for (uint32_t steps = 0; *place->link != 0 && shs_table_step(table, &steps);) {
    struct shs_dict_block *entry = place->entry = shs_table_entry(table, *place->link);
    if (entry->hash == place->hash && entry->form >> 4 == shs_key_form(key) &&
        memcmp(entry + 1, key->bytes, key->length) == 0)
      return;
    place->link = &entry->next;
  }
  place->entry = NULL;
}

/* Each of these two is one whole change. `put` gives false if there is no room. */
bool shs_table_put(struct shs_table *table, const struct shs_place *place,
                   const struct shs_dict_write *write);
void shs_table_remove(struct shs_table *table, uint32_t *link);

/* Replaces the number of an entry that has one. A single store needs no log. */
static inline void shs_entry_set_number(struct shs_dict_block *entry, const void *number) {
  uint64_t word;
  memcpy(&word, number, sizeof word);
  *(volatile uint64_t *)shs_entry_value(entry).bytes = word;
}

/* Removes the expired entries of the group that has the oldest. False if none was due. */
bool shs_table_expire_some(struct shs_table *table);
/* The live entry after a key with this hash, or after nothing; NULL at the end. */
const struct shs_dict_block *shs_table_next(struct shs_table *table, const struct shs_datum *after,
                                            uint32_t hash, bool only_strings);
/* Visits each message that may have holds. */
void shs_table_each_message(struct shs_table *table,
                            void (*visit)(struct shs_memory *owner, const void *, size_t));

/* The size of a table that has room for so many units of entries. */
uint64_t shs_table_bytes_for(uint64_t units);
/* Fills a table that nobody uses with the entries of `from`, which must fit, or with none. */
void shs_table_build(struct shs_table *table, struct shs_table *from);

static inline bool shs_entry_is_live(const struct shs_dict_block *entry) {
  return entry != NULL && (entry->expires == SHS_FOREVER || entry->expires > shs_os_now());
}

#endif
