#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "api/object.h"
#include "check.h"
#include "ipc/dict/access.h"
#include "ipc/dict/hash.h"

#define NO_TTL SHSTORE_FOREVER

static shstore_dict *new_dict(uint64_t bytes, shstore_method method) {
  shstore_dict *dict;
  CHECK_EQUAL(shstore_dict_new(bytes, &(shstore_options){.method = method}, &dict), 0);
  return dict;
}

static int64_t count_of(shstore_dict *dict) {
  int64_t count;
  CHECK_EQUAL(shstore_dict_count(dict, &count), 0);
  return count;
}

/* What Python 3.11, with PYTHONHASHSEED=0, gives for hash(bytes(range(length))). */
TEST(the_hash_is_siphash_1_3) {
  static const struct {
    size_t length;
    int64_t hash;
  } known[] = {{1, 7541581120933061747},  {2, 75343234424780393},   {3, 5569996484167262381},
               {4, 8990380680374275517},  {7, 3389392686435873370}, {8, -1525574692105212182},
               {21, -5657665531564445127}};
  uint8_t bytes[32];
  for (size_t i = 0; i < sizeof bytes; i++)
    bytes[i] = (uint8_t)i;
  for (size_t i = 0; i < sizeof known / sizeof *known; i++)
    CHECK_EQUAL(shs_siphash((const uint64_t[]){0, 0}, bytes, known[i].length), known[i].hash);
}

TEST(a_dictionary_keeps_bytes_and_counts) {
  shstore_dict *dict = new_dict(0, SHSTORE_DEFAULT);
  char value[8] = "";
  size_t length = 0;
  double sum = 0;
  CHECK_EQUAL(shstore_dict_get(dict, "k", 1, value, sizeof value, &length), -ENOENT);
  CHECK_EQUAL(shstore_dict_set(dict, "k", 1, "a\0b", 3, 3600), 0);
  CHECK_EQUAL(shstore_dict_add(dict, "k", 1, "other", 5, NO_TTL), -EEXIST);
  CHECK_EQUAL(shstore_dict_get(dict, "k", 1, NULL, 0, &length), -ERANGE);
  CHECK_EQUAL(length, 3);
  CHECK_EQUAL(shstore_dict_get(dict, "k", 1, value, 3, &length), 0);
  CHECK(length == 3 && memcmp(value, "a\0b", 3) == 0);
  CHECK_EQUAL(shstore_dict_add(dict, NULL, 0, NULL, 0, NO_TTL), 0);
  CHECK_EQUAL(shstore_dict_get(dict, "", 0, NULL, 0, &length), 0);
  CHECK_EQUAL(shstore_dict_incr(dict, "k", 1, 1, NO_TTL, &sum), -EINVAL);
  CHECK_EQUAL(shstore_dict_incr(dict, "n", 1, 2, NO_TTL, NULL), 0);
  CHECK_EQUAL(shstore_dict_incr(dict, "n", 1, 3, NO_TTL, &sum), 0);
  CHECK_EQUAL(sum, 5);
  CHECK_EQUAL(shstore_dict_get(dict, "n", 1, value, sizeof value, &length), -ENOMSG);
  CHECK(memcmp(value, "a\0b", 3) == 0);
  CHECK_EQUAL(shstore_dict_set(dict, "expired", 7, "", 0, 1e-9), 0);
  CHECK_EQUAL(shstore_dict_delete(dict, "k", 1), 0);
  CHECK_EQUAL(shstore_dict_delete(dict, "k", 1), 0);
  CHECK_EQUAL(count_of(dict), 2);
  CHECK_EQUAL(shstore_dict_clear(dict), 0);
  CHECK_EQUAL(count_of(dict), 0);
  shstore_dict_release(dict);
}

TEST(a_dictionary_refuses_bad_arguments) {
  shstore_dict *dict = new_dict(0, SHSTORE_DEFAULT), *none;
  size_t length;
  CHECK_EQUAL(shstore_dict_new(UINT64_MAX, NULL, &none), -EINVAL);
  CHECK_EQUAL(shstore_dict_new(0, &(shstore_options){.method = SHSTORE_FD}, &none), -EINVAL);
  CHECK(none == NULL);
  CHECK_EQUAL(shstore_dict_set(NULL, "k", 1, "v", 1, NO_TTL), -EINVAL);
  CHECK_EQUAL(shstore_dict_set(dict, NULL, 1, "v", 1, NO_TTL), -EINVAL);
  CHECK_EQUAL(shstore_dict_set(dict, "k", 1, NULL, 1, NO_TTL), -EINVAL);
  CHECK_EQUAL(shstore_dict_set(dict, "k", 1 << 24, "v", 1, NO_TTL), -EINVAL);
  CHECK_EQUAL(shstore_dict_set(dict, "k", 1, "v", 1, 0), -EINVAL);
  CHECK_EQUAL(shstore_dict_get(dict, "k", 1, NULL, 1, &length), -EINVAL);
  CHECK_EQUAL(shstore_dict_next(dict, NULL, 0, &length, 1, NULL), -EINVAL);
  CHECK_EQUAL(count_of(dict), 0);
  shstore_dict_release(dict);
}

TEST(a_dictionary_lists_its_string_keys_in_one_buffer) {
  shstore_dict *dict = new_dict(0, SHSTORE_DEFAULT);
  for (int i = 0; i < 500; i++) {
    double number = i;
    struct shs_datum datum = {SHS_DATUM_NUMBER, &number, sizeof number};
    struct shs_dict_write write = {.key = datum, .value = datum, .expires = SHS_FOREVER};
    CHECK_EQUAL(shs_dict_set(&dict->object.value, &write), 0);
    CHECK_EQUAL(shstore_dict_set(dict, &i, sizeof i, "", 0, NO_TTL), 0);
  }
  int key, sum = 0, status;
  size_t length;
  CHECK_EQUAL(shstore_dict_next(dict, NULL, 0, &key, 1, &length), -ERANGE);
  CHECK_EQUAL(length, sizeof key);
  for (const void *last = NULL;
       (status = shstore_dict_next(dict, last, length, &key, sizeof key, &length)) == 0;
       last = &key)
    sum += key + 1;
  CHECK_EQUAL(status, -ENOENT);
  CHECK_EQUAL(sum, 500 * 501 / 2);
  shstore_dict_release(dict);
}

TEST(a_dictionary_is_opened_and_sent) {
  shstore_dict *dict = new_dict(0, SHSTORE_DEFAULT), *opened;
  shstore_channel *channel;
  shstore_message *message;
  char handle[SHSTORE_HANDLE_SIZE];
  CHECK_EQUAL(shstore_dict_share(dict, NULL, handle, sizeof handle), 0);
  CHECK_EQUAL(shstore_channel_open(handle, 0, &channel), -EINVAL);
  CHECK_EQUAL(shstore_dict_open(handle, 0, &opened), 0);
  CHECK_EQUAL(shstore_dict_set(opened, "k", 1, "v", 1, NO_TTL), 0);
  CHECK_EQUAL(shstore_channel_new(1, NULL, &channel), 0);
  const shstore_object *object = shstore_dict_object(dict);
  CHECK_EQUAL(shstore_channel_send_objects(channel, NULL, 0, &object, 1, 0), 0);
  shstore_dict_release(dict);
  shstore_dict_release(opened);
  CHECK_EQUAL(shstore_channel_receive(channel, 0, &message), 0);
  dict = shstore_dict_retain(shstore_message_dict(message, 0));
  shstore_message_release(message);
  CHECK_EQUAL(count_of(dict), 1);
  shstore_dict_release(dict);
  shstore_channel_release(channel);
}

static uint32_t count_binned_units(struct shs_table *table) {
  uint32_t units = 0;
  for (int bin = 0; bin < SHS_DICT_BINS; bin++) {
    for (uint32_t at = table->header->bins[bin], previous = 0; at != 0;) {
      const struct shs_dict_block *block = shs_table_block(table, at);
      CHECK(block->form == 0 && block->previous == previous);
      CHECK(table->header->filled_bins[bin / 64] >> bin % 64 & 1);
      units += block->units;
      previous = at;
      at = block->next;
    }
  }
  return units;
}

/* The blocks tile the table, no two free ones touch, and the bins and totals agree with them. */
static void check_blocks(shstore_dict *dict) {
  struct shs_table table;
  CHECK_EQUAL(shs_dict_enter(dict->object.value.memory, 0, &table), 0);
  struct shs_dict_block before = {.form = 1};
  uint32_t count = 0, used = 0;
  for (uint32_t at = table.first; at < table.end && !table.is_damaged; at += before.units) {
    const struct shs_dict_block *block = shs_table_block(&table, at);
    CHECK(block->units_before == before.units && (block->form != 0 || before.form != 0));
    count += block->form != 0;
    used += block->form != 0 ? block->units : 0;
    before = *block;
  }
  CHECK(count == table.header->count && used == table.header->used_units);
  CHECK_EQUAL(count_binned_units(&table), table.end - table.first - used);
  CHECK_EQUAL(shs_dict_leave(&table, 0), 0);
}

static void change_at_random(shstore_dict *dict) {
  static const char value[2048];
  uint64_t random = 16;
  for (int step = 0; step < 5000; step++) {
    random = random * UINT64_C(6364136223846793005) + 1;
    uint8_t key = (uint8_t)(random >> 56);
    size_t length = (random >> 40 & 2047) >> (random >> 32 & 7);
    int status = (random >> 24 & 15) < (step % 2000 < 1000 ? 3U : 15U)
                     ? shstore_dict_delete(dict, &key, 1)
                     : shstore_dict_set(dict, &key, 1, value, length, step % 5 ? NO_TTL : 1e-9);
    CHECK(status == 0 || status == -ENOSPC);
    check_blocks(dict);
  }
  shstore_dict_release(dict);
}

TEST(a_growing_dictionary_keeps_its_blocks_in_order) {
  change_at_random(new_dict(0, SHSTORE_HEAP));
}

TEST(a_full_dictionary_keeps_its_blocks_in_order) {
  change_at_random(new_dict(16384, SHSTORE_NAME));
}
