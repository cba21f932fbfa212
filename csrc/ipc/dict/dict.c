/* The calls on a dictionary. Each hashes its key first, and does the rest under the lock. */
#include "ipc/dict.h"

#include "core/base/error.h"
#include "core/message/stored.h"
#include "ipc/dict/access.h"
#include "ipc/dict/hash.h"

static inline uint32_t hash_of(const struct shs_dict_root *root, const struct shs_datum *key) {
  SHS_ASSERT(key->length <= SHS_DICT_MAX_KEY);
  return (uint32_t)(shs_siphash(root->seed, key->bytes, key->length) >> 32);
}

static inline int enter_at(const struct shs_storage *dict, const struct shs_datum *key,
                           struct shs_table *table, struct shs_place *place) {
  place->hash = hash_of(shs_dict_root_of(dict->memory), key);
  int status = shs_dict_enter(dict->memory, SHS_FOREVER, table);
  if (status >= 0)
    shs_table_find(table, key, place);
  return status;
}

static bool is_sound(struct shs_datum datum) {
  return datum.kind == SHS_DATUM_STRING || datum.kind == SHS_DATUM_MESSAGE ||
         (datum.kind == SHS_DATUM_NUMBER && datum.length == sizeof(double)) ||
         (datum.kind == SHS_DATUM_BOOLEAN && datum.length == 1);
}

static inline int copy_out(struct shs_table *table, struct shs_datum datum,
                           struct shs_datum_copy *copy) {
  copy->kind = datum.kind;
  copy->length = datum.length;
  table->is_damaged |= !is_sound(datum);
  if (table->is_damaged || (datum.kind == SHS_DATUM_MESSAGE && copy->message == NULL) ||
      (datum.kind != SHS_DATUM_STRING && copy->only_string))
    return 0;
  if (datum.length > copy->room)
    return -ERANGE;
  if (datum.kind == SHS_DATUM_NUMBER)
    memcpy(copy->bytes, datum.bytes, sizeof(double));
  else
    memcpy(copy->bytes, datum.bytes, datum.length);
  if (datum.kind != SHS_DATUM_MESSAGE)
    return 0;
  /* Under the lock, since a writer may free the storages as soon as it has gone. */
  shs_incoming_init(copy->message, copy->bytes, copy->length);
  return shs_table_may_hold(table, datum.kind) ? shs_stored_open(copy->message) : 0;
}

int shs_dict_get(const struct shs_storage *dict, const struct shs_datum *key,
                 struct shs_datum_copy *value) {
  struct shs_table table;
  struct shs_place place;
  int status = enter_at(dict, key, &table, &place);
  if (status < 0)
    return status;
  bool is_live = shs_entry_is_live(place.entry);
  status = is_live ? copy_out(&table, shs_entry_value(place.entry), value) : -ENOENT;
  return shs_dict_leave(&table, status);
}

/* Expired entries are left until their room is needed, since each search then finds many. */
static int put(struct shs_table *table, struct shs_place *place,
               const struct shs_dict_write *write) {
  while (!shs_table_put(table, place, write) && !table->is_damaged) {
    if (!shs_table_expire_some(table)) {
      int status = shs_dict_grow(table, shs_entry_units(write->key.length, write->value.length));
      if (status < 0)
        return status;
    }
    shs_table_find(table, &write->key, place);
  }
  return 0;
}

static bool has_number(const struct shs_dict_block *entry) {
  return shs_entry_value(entry).kind == SHS_DATUM_NUMBER && entry->value_length == sizeof(double);
}

static int set_at(struct shs_table *table, struct shs_place *place,
                  const struct shs_dict_write *write) {
  struct shs_dict_block *entry = place->entry;
  if (write->only_if_absent && shs_entry_is_live(entry))
    return -EEXIST;
  if (write->value.kind == SHS_DATUM_NIL) {
    if (entry != NULL)
      shs_table_remove(table, place->link);
    shs_dict_shrink(table);
    return 0;
  }
  if (entry == NULL || write->value.kind != SHS_DATUM_NUMBER || !has_number(entry) ||
      entry->expires != write->expires)
    return put(table, place, write);
  shs_entry_set_number(entry, write->value.bytes);
  return 0;
}

int shs_dict_set(const struct shs_storage *dict, const struct shs_dict_write *write) {
  SHS_ASSERT(write->value.length <= SHS_DICT_MAX_VALUE);
  struct shs_table table;
  struct shs_place place;
  int status = enter_at(dict, &write->key, &table, &place);
  if (status < 0)
    return status;
  /* Storages can be far larger than their entries, so those that have expired do not wait. */
  if (table.root->has_holds && shs_table_expire_some(&table))
    shs_table_find(&table, &write->key, &place);
  return shs_dict_leave(&table, set_at(&table, &place, write));
}

static int add_to(struct shs_dict_block *entry, double *number) {
  if (!has_number(entry))
    return shs_fail(EINVAL, "the key's value is not a number");
  double old;
  memcpy(&old, shs_entry_value(entry).bytes, sizeof old);
  *number += old;
  shs_entry_set_number(entry, number);
  return 0;
}

int shs_dict_incr(const struct shs_storage *dict, const struct shs_datum *key, double *number,
                  int64_t expires) {
  struct shs_table table;
  struct shs_place place;
  int status = enter_at(dict, key, &table, &place);
  if (status < 0)
    return status;
  if (shs_entry_is_live(place.entry))
    return shs_dict_leave(&table, add_to(place.entry, number));
  struct shs_dict_write write = {
      .key = *key, .value = {SHS_DATUM_NUMBER, number, sizeof *number}, .expires = expires};
  return shs_dict_leave(&table, put(&table, &place, &write));
}

/* Both lengths are set even if one does not fit. */
static int copy_entry(struct shs_table *table, const struct shs_dict_block *entry,
                      struct shs_datum_copy *key, struct shs_datum_copy *value) {
  struct shs_datum stored = shs_entry_key(entry);
  /* A key with another's hash could lead the caller round in a circle. */
  table->is_damaged |=
      stored.kind == SHS_DATUM_MESSAGE || hash_of(table->root, &stored) != entry->hash;
  key->length = stored.length;
  if (value != NULL)
    value->length = entry->value_length;
  if (value != NULL && value->length > value->room)
    return -ERANGE;
  int status = copy_out(table, stored, key);
  if (status < 0 || value == NULL || table->is_damaged)
    return status;
  return copy_out(table, shs_entry_value(entry), value);
}

int shs_dict_next(const struct shs_storage *dict, const struct shs_datum *after,
                  struct shs_datum_copy *key, struct shs_datum_copy *value) {
  uint32_t hash = after != NULL ? hash_of(shs_dict_root_of(dict->memory), after) : 0;
  struct shs_table table;
  int status = shs_dict_enter(dict->memory, SHS_FOREVER, &table);
  if (status < 0)
    return status;
  const struct shs_dict_block *entry = shs_table_next(&table, after, hash, key->only_string);
  return shs_dict_leave(&table, entry != NULL ? copy_entry(&table, entry, key, value) : -ENOENT);
}

int shs_dict_count(const struct shs_storage *dict, int64_t *count) {
  struct shs_table table;
  int status = shs_dict_enter(dict->memory, SHS_FOREVER, &table);
  if (status < 0)
    return status;
  if (shs_table_expire_some(&table)) {
    while (shs_table_expire_some(&table)) {
    }
    shs_dict_shrink(&table);
  }
  *count = table.header->count;
  return shs_dict_leave(&table, 0);
}

int shs_dict_clear(const struct shs_storage *dict) {
  struct shs_table table;
  int status = shs_dict_enter(dict->memory, SHS_FOREVER, &table);
  if (status < 0)
    return status;
  shs_dict_empty(&table, SHS_DICT_DROPPING_HOLDS);
  return shs_dict_leave(&table, 0);
}
