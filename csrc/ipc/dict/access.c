/* A new table is built where nobody looks, and takes the old one's place by one store. Each process
 * keeps the block of the table that it used last as the `companion` of the dictionary's memory. */
#include "ipc/dict/access.h"

#include <inttypes.h>

#include "core/base/error.h"
#include "core/heap.h"
#include "core/memory/kinds.h"
#include "core/message/stored.h"

/* The pauses between tries for the lock, in turns of a spin loop. A waiter that stays away lets the
 * owner make several calls with the table in its own cache, so together they do more. */
enum { FIRST_PAUSE = 64, LAST_PAUSE = 1024 };

static int refuse_damaged(void) {
  return shs_fail(EBADMSG, "the dictionary is damaged");
}

/* Takes over the reference. Lua's collector is told of the block if it knows of the dictionary. */
static void set_companion(struct shs_memory *memory, struct shs_memory *block) {
  struct shs_memory *old = memory->companion;
  if (block != NULL && shs_memory_is_in_total(memory))
    shs_memory_add_to_total(block, memory->total);
  memory->companion = block;
  shs_memory_release(old);
}

static void place_inner(struct shs_table *table) {
  shs_table_place(table, table->root + 1, table->owner->bytes - sizeof *table->root);
}

static int open_outer(struct shs_memory *memory, uint64_t id) {
  struct shs_memory *block;
  int status = shs_heap_open_block(memory, id, &block);
  if (status < 0)
    return status;
  if (block->bytes < SHS_DICT_LEAST_TABLE || block->bytes > SHS_DICT_MAX_BYTES) {
    shs_memory_release(block);
    return refuse_damaged();
  }
  set_companion(memory, block);
  return 0;
}

static inline int find_table(struct shs_table *table) {
  struct shs_memory *memory = table->owner, *block = memory->companion;
  uint32_t outer = table->root->outer;
  if (outer == 0) {
    if (block != NULL)
      set_companion(memory, NULL);
    place_inner(table);
    return 0;
  }
  if (outer > 2 || memory->kind != &shs_heap_kind)
    return refuse_damaged();
  uint64_t id = table->root->outer_ids[outer - 1];
  /* A fresh worker's companion has been emptied, and is no block any more. */
  if (block == NULL || block->kind != &shs_heap_kind || shs_heap_block_id(block) != id) {
    int status = open_outer(memory, id);
    if (status < 0)
      return status;
  }
  shs_table_place(table, memory->companion->base, memory->companion->bytes);
  return 0;
}

static void drop_unused_tables(const struct shs_table *table) {
  for (uint32_t tag = 1; tag <= 2; tag++)
    if (tag != table->root->outer)
      (void)shs_heap_drop_queued(table->owner, tag);
}

/* `block` is NULL for the table after the root. */
static void switch_to(struct shs_table *table, uint32_t outer, struct shs_memory *block) {
  SHS_STEP("dict.switching");
  table->root->outer = outer;
  SHS_STEP("dict.switched");
  drop_unused_tables(table);
  set_companion(table->owner, block);
  (void)find_table(table);
}

static int hold_table(const struct shs_table *table, struct shs_memory *block, uint32_t tag) {
  struct shs_custody custody = {.keeper = SHS_KEEPER_QUEUE, .queue = table->owner, .tag = tag};
  uint8_t reference[SHS_MAX_REFERENCE];
  struct shs_writer writer = shs_writer_on(reference, sizeof reference);
  return shs_reference_write(block, &custody, &writer);
}

static int move_outside(struct shs_table *table, uint64_t units) {
  uint64_t bytes = shs_table_bytes_for(units);
  if (bytes > SHS_DICT_MAX_BYTES)
    return shs_fail(ENOSPC, "its limit is %" PRId64 " bytes", SHS_DICT_MAX_BYTES);
  struct shs_memory *block = NULL;
  uint32_t outer = table->root->outer == 1 ? 2 : 1;
  int status = shs_heap_alloc_beside(table->owner, bytes, &block);
  if (status < 0)
    return status;
  struct shs_table successor = *table;
  shs_table_place(&successor, block->base, bytes);
  shs_table_build(&successor, table);
  status = table->is_damaged ? refuse_damaged() : hold_table(table, block, outer);
  if (status < 0) {
    shs_memory_release(block);
    return status;
  }
  table->root->outer_ids[outer - 1] = shs_heap_block_id(block);
  switch_to(table, outer, block);
  return 0;
}

static void move_inside(struct shs_table *table, struct shs_table *from) {
  struct shs_table inner = *table;
  place_inner(&inner);
  shs_table_build(&inner, from);
  if (from == NULL || !from->is_damaged)
    switch_to(table, 0, NULL);
}

int shs_dict_grow(struct shs_table *table, uint64_t units) {
  if (table->owner->kind != &shs_heap_kind)
    return shs_fail(ENOSPC,
                    "the dictionary is full: an entry of %" PRIu64 " bytes does not fit in what is "
                    "left of its %" PRIu64 " (the option bytes sets that)",
                    units * SHS_DICT_UNIT, shs_table_bytes(table));
  uint64_t needed = table->header->used_units + units;
  if (move_outside(table, 2 * needed) < 0 && move_outside(table, needed + needed / 8) < 0)
    return shs_fail(ENOSPC, "the dictionary is full, and cannot grow: %s", shs_error_message());
  return 0;
}

void shs_dict_shrink(struct shs_table *table) {
  uint64_t used = table->header->used_units;
  if (table->root->outer == 0 || used > table->end / 8)
    return;
  if (shs_table_bytes_for(2 * used) <= table->owner->bytes - sizeof *table->root)
    move_inside(table, table);
  else
    (void)move_outside(table, 2 * used);
}

void shs_dict_drop_message(struct shs_memory *owner, const void *message, size_t length) {
  (void)owner;
  shs_stored_drop(message, length);
}

void shs_dict_empty(struct shs_table *table, enum shs_dict_clearing stage) {
  table->root->clearing = (uint8_t)stage;
  SHS_STEP("dict.clearing");
  if (stage == SHS_DICT_DROPPING_HOLDS)
    shs_table_each_message(table, shs_dict_drop_message);
  atomic_signal_fence(memory_order_seq_cst);
  table->root->clearing = SHS_DICT_EMPTYING;
  SHS_STEP("dict.emptying");
  move_inside(table, NULL);
  table->root->clearing = SHS_DICT_NOT_CLEARING;
}

static void repair(struct shs_table *table) {
  shs_table_repair(table);
  if (table->root->clearing != SHS_DICT_NOT_CLEARING)
    shs_dict_empty(table, table->root->clearing);
  drop_unused_tables(table);
  SHS_STEP("dict.repaired");
  table->root->needs_repair = false;
}

static int contend(struct shs_lock *lock, int64_t deadline) {
  int status = -ETIMEDOUT;
  for (int pause = FIRST_PAUSE; pause <= LAST_PAUSE && status == -ETIMEDOUT; pause *= 2) {
    for (int i = 0; i < pause; i++)
      shs_os_relax();
    status = shs_lock_acquire(lock, 0);
  }
  return status == -ETIMEDOUT ? shs_lock_acquire(lock, deadline) : status;
}

int shs_dict_enter(struct shs_memory *memory, int64_t deadline, struct shs_table *table) {
  struct shs_dict_root *root = table->root = shs_dict_root_of(memory);
  table->owner = memory;
  int status = shs_lock_acquire(&root->lock, 0);
  if (status == -ETIMEDOUT && deadline != 0)
    status = contend(&root->lock, deadline);
  if (status < 0)
    return status == -EINTR ? status : shs_fail_system(status, "cannot lock the dictionary");
  /* The mark outlasts this call, which may fail before it has reached the table. */
  if (status == SHS_OWNER_DIED)
    root->needs_repair = true;
  status = find_table(table);
  if (status < 0)
    (void)shs_lock_release(&root->lock);
  else if (root->needs_repair)
    repair(table);
  return status;
}

int shs_dict_leave(struct shs_table *table, int status) {
  (void)shs_lock_release(&table->root->lock);
  return table->is_damaged ? refuse_damaged() : status;
}
