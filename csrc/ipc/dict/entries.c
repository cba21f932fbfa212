/* Writing, removing, expiring and listing the entries of one table. */
#include "ipc/dict/table.h"

/* A value up to this long is written over the old one, whose words go to the undo log. */
#define LONGEST_IN_PLACE 64

static uint32_t leaf_of(const struct shs_table *table, uint32_t hash) {
  return table->group_count + shs_table_bucket(table, hash) / SHS_DICT_BUCKETS_PER_GROUP;
}

/* A time that is too early costs only a search, so the tree is never undone. It is written from the
 * root down, so that it stays in order wherever this stops. */
static void expect_expiry(struct shs_table *table, uint32_t hash, int64_t expires) {
  if (expires == SHS_FOREVER)
    return;
  uint32_t leaf = leaf_of(table, hash);
  if (table->expiries[leaf] <= expires)
    return;
  for (int depth = 31 - __builtin_clz(leaf); depth >= 0; depth--) {
    int64_t *node = &table->expiries[leaf >> depth];
    if (*node > expires)
      *node = expires;
    SHS_STEP("dict.expecting");
  }
}

static uint32_t form_of(const struct shs_dict_write *write) {
  return shs_key_form(&write->key) << 4 | write->value.kind;
}

static bool overwrite(struct shs_table *table, const struct shs_place *place,
                      const struct shs_dict_write *write, uint64_t units) {
  struct shs_dict_block *entry = place->entry;
  struct shs_datum old = shs_entry_value(entry);
  size_t length = write->value.length;
  if (units > entry->units || length > LONGEST_IN_PLACE || write->has_holds ||
      shs_table_may_hold(table, old.kind))
    return false;
  shs_table_save_words(table, old.bytes, (length + 7) / 8);
  if (entry->form != form_of(write) || old.length != length)
    shs_table_save(table, &entry->form);
  if (entry->expires != write->expires)
    shs_table_save(table, &entry->expires);
  if (!table->is_damaged) {
    memcpy((void *)old.bytes, write->value.bytes, length);
    entry->form = form_of(write);
    entry->value_length = (uint32_t)length;
    entry->expires = write->expires;
  }
  if (entry->units > units)
    shs_table_trim(table, *place->link, (uint32_t)units);
  return true;
}

static void unlink_entry(struct shs_table *table, uint32_t *link, uint32_t successor) {
  uint32_t at = *link;
  struct shs_datum value = shs_entry_value(shs_table_entry(table, at));
  shs_table_set(table, link, successor);
  if (shs_table_may_hold(table, value.kind))
    shs_table_note_leaving(table, value.bytes, value.length);
  shs_table_free(table, at);
}

static bool insert(struct shs_table *table, const struct shs_place *place,
                   const struct shs_dict_write *write, uint64_t units) {
  uint32_t at = shs_table_allocate(table, units, form_of(write));
  struct shs_dict_block *entry = at != 0 ? shs_table_block(table, at) : NULL;
  table->is_damaged |= entry != NULL && entry->units < units;
  if (entry == NULL || !shs_table_save(table, &entry->next))
    return false;
  entry->next = place->entry != NULL ? place->entry->next : 0;
  entry->hash = place->hash;
  entry->form = form_of(write);
  entry->value_length = (uint32_t)write->value.length;
  entry->expires = write->expires;
  void *value = (void *)shs_entry_value(entry).bytes;
  memcpy(entry + 1, write->key.bytes, write->key.length);
  memcpy(value, write->value.bytes, write->value.length);
  if (place->entry != NULL) {
    unlink_entry(table, place->link, at);
  } else {
    shs_table_set(table, place->link, at);
    shs_table_set(table, &table->header->count, table->header->count + 1);
  }
  if (write->has_holds)
    shs_table_keep_arriving(table, value, write->value.length);
  return true;
}

bool shs_table_put(struct shs_table *table, const struct shs_place *place,
                   const struct shs_dict_write *write) {
  uint64_t units = shs_entry_units(write->key.length, write->value.length);
  bool is_done = (place->entry != NULL && overwrite(table, place, write, units)) ||
                 insert(table, place, write, units);
  if (is_done)
    expect_expiry(table, place->hash, write->expires);
  shs_table_commit(table);
  return is_done;
}

void shs_table_remove(struct shs_table *table, uint32_t *link) {
  unlink_entry(table, link, shs_table_entry(table, *link)->next);
  shs_table_set(table, &table->header->count, table->header->count - 1);
  shs_table_commit(table);
}

static int64_t earlier(int64_t a, int64_t b) {
  return a < b ? a : b;
}

/* Gives the time at which the next of its entries expires. */
static int64_t expire_bucket(struct shs_table *table, uint32_t *link, int64_t now) {
  int64_t earliest = SHS_FOREVER;
  for (uint32_t steps = 0; *link != 0 && shs_table_step(table, &steps);) {
    struct shs_dict_block *entry = shs_table_entry(table, *link);
    if (entry->expires <= now) {
      shs_table_remove(table, link);
    } else {
      earliest = earlier(earliest, entry->expires);
      link = &entry->next;
    }
  }
  return earliest;
}

bool shs_table_expire_some(struct shs_table *table) {
  int64_t *tree = table->expiries, now;
  if (tree[1] == SHS_FOREVER || tree[1] > (now = shs_os_now()))
    return false;
  size_t node = 1;
  while (node < table->group_count)
    node = 2 * node + (tree[2 * node + 1] < tree[2 * node]);
  uint32_t *buckets = &table->buckets[(node - table->group_count) * SHS_DICT_BUCKETS_PER_GROUP];
  int64_t earliest = SHS_FOREVER;
  for (int i = 0; i < SHS_DICT_BUCKETS_PER_GROUP; i++)
    earliest = earlier(earliest, expire_bucket(table, &buckets[i], now));
  if (table->is_damaged)
    return false;
  for (tree[node] = earliest; (node /= 2) > 0;) {
    SHS_STEP("dict.expired");
    tree[node] = earlier(tree[2 * node], tree[2 * node + 1]);
  }
  return true;
}

/* Keys are ordered by hash, then by form, then by their bytes. */
static bool comes_after(const struct shs_dict_block *entry, const struct shs_datum *key,
                        uint32_t hash) {
  if (entry->hash != hash)
    return entry->hash > hash;
  if (entry->form >> 4 != shs_key_form(key))
    return entry->form >> 4 > shs_key_form(key);
  return memcmp(entry + 1, key->bytes, key->length) > 0;
}

static const struct shs_dict_block *next_in_bucket(struct shs_table *table, uint32_t at,
                                                   const struct shs_datum *after, uint32_t hash,
                                                   bool only_strings) {
  const struct shs_dict_block *best = NULL;
  for (uint32_t steps = 0; at != 0 && shs_table_step(table, &steps);) {
    const struct shs_dict_block *entry = shs_table_entry(table, at);
    struct shs_datum key = shs_entry_key(entry);
    if ((after == NULL || comes_after(entry, after, hash)) &&
        (best == NULL || comes_after(best, &key, entry->hash)) &&
        (!only_strings || key.kind == SHS_DATUM_STRING) && shs_entry_is_live(entry))
      best = entry;
    at = entry->next;
  }
  return best;
}

const struct shs_dict_block *shs_table_next(struct shs_table *table, const struct shs_datum *after,
                                            uint32_t hash, bool only_strings) {
  const struct shs_dict_block *found = NULL;
  uint32_t end = table->group_count * SHS_DICT_BUCKETS_PER_GROUP;
  for (uint32_t i = after != NULL ? shs_table_bucket(table, hash) : 0; i < end && !found; i++)
    if (table->buckets[i] != 0)
      found = next_in_bucket(table, table->buckets[i], after, hash, only_strings);
  return table->is_damaged ? NULL : found;
}

/* The first entry at or after `*at`, which then moves past it; NULL at the end. */
static const struct shs_dict_block *walk(struct shs_table *table, uint32_t *at) {
  while (*at < table->end && !table->is_damaged) {
    const struct shs_dict_block *block = shs_table_block(table, *at);
    if (block->form != 0)
      block = shs_table_entry(table, *at);
    *at += block->units;
    if (block->form != 0)
      return block;
  }
  return NULL;
}

void shs_table_each_message(struct shs_table *table,
                            void (*visit)(struct shs_memory *owner, const void *, size_t)) {
  uint32_t at = table->root->has_holds ? table->first : table->end;
  for (const struct shs_dict_block *entry; (entry = walk(table, &at)) != NULL;) {
    struct shs_datum value = shs_entry_value(entry);
    if (value.kind == SHS_DATUM_MESSAGE)
      visit(table->owner, value.bytes, value.length);
  }
}

uint64_t shs_table_bytes_for(uint64_t units) {
  uint64_t per_group = 2 * sizeof(int64_t) + SHS_DICT_BUCKETS_PER_GROUP * sizeof(uint32_t);
  uint64_t bytes =
      sizeof(struct shs_dict_table_header) + (units + SHS_DICT_LEAST_UNITS) * SHS_DICT_UNIT;
  bytes += (bytes / (SHS_DICT_BYTES_PER_GROUP - per_group) + 1) * per_group;
  return (bytes + SHS_CACHE_LINE - 1) / SHS_CACHE_LINE * SHS_CACHE_LINE;
}

static void append(struct shs_table *table, const struct shs_dict_block *entry,
                   uint32_t units_before) {
  struct shs_dict_table_header *header = table->header;
  uint32_t at = table->first + header->used_units;
  uint32_t *bucket = &table->buckets[shs_table_bucket(table, entry->hash)];
  struct shs_dict_block *copy = memcpy((char *)header + (size_t)at * SHS_DICT_UNIT, entry,
                                       (size_t)entry->units * SHS_DICT_UNIT);
  copy->units_before = units_before;
  copy->next = *bucket;
  *bucket = at;
  expect_expiry(table, entry->hash, entry->expires);
  header->count++;
  header->used_units += entry->units;
}

void shs_table_build(struct shs_table *table, struct shs_table *from) {
  memset(table->header, 0, (size_t)table->first * SHS_DICT_UNIT);
  for (size_t node = 1; node < 2 * (size_t)table->group_count; node++)
    table->expiries[node] = SHS_FOREVER;
  uint32_t at = from != NULL ? from->first : 0, last_units = 0;
  for (const struct shs_dict_block *entry; from != NULL && (entry = walk(from, &at)) != NULL;) {
    uint32_t room = table->end - table->first - table->header->used_units - SHS_DICT_LEAST_UNITS;
    from->is_damaged = entry->units > room;
    if (from->is_damaged)
      break;
    append(table, entry, last_units);
    last_units = entry->units;
  }
  shs_table_free_rest(table, table->first + table->header->used_units, last_units);
}
