/* The shared bytes of a dictionary, as another program might have left them in a name. Every call
 * is made on them. The lock is made anew, and no reference in a value is followed. */
#include <stdlib.h>

#include "ipc/dict/layout.h"

enum { MOST_KEYS = 64 };

static char filling[512];

static void set(const struct shs_storage *dict, struct shs_datum key, enum shs_datum_kind kind,
                size_t length, int64_t expires) {
  struct shs_dict_write write = {.key = key, .value = {kind, filling, length}, .expires = expires};
  (void)shs_dict_set(dict, &write);
}

/* Each key in turn gets another of the changes. */
static void change(const struct shs_storage *dict, struct shs_datum key, int turn) {
  double number = 1;
  switch (turn % 4) {
  case 0:
    set(dict, key, SHS_DATUM_NIL, 0, SHS_FOREVER);
    break;
  case 1:
    set(dict, key, SHS_DATUM_STRING, 3, 1);
    break;
  case 2:
    set(dict, key, SHS_DATUM_STRING, (size_t)turn * 7, SHS_FOREVER);
    break;
  default:
    (void)shs_dict_incr(dict, &key, &number, SHS_FOREVER);
  }
}

static void use(const struct shs_storage *dict) {
  char key_room[256], value_room[256];
  struct shs_datum_copy key = {.bytes = key_room, .room = sizeof key_room};
  struct shs_datum_copy value = {.bytes = value_room, .room = sizeof value_room};
  struct shs_datum last;
  for (int i = 0; i < MOST_KEYS && shs_dict_next(dict, i > 0 ? &last : NULL, &key, &value) == 0;
       i++) {
    last = (struct shs_datum){key.kind, key.bytes, key.length};
    (void)shs_dict_get(dict, &last, &value);
    change(dict, last, i);
  }
  for (int i = 0; i < 16; i++)
    change(dict, (struct shs_datum){SHS_DATUM_STRING, "abcdefgh", (size_t)i % 7}, i);
  int64_t count;
  (void)shs_dict_count(dict, &count);
  /* Whatever was wrong with the table, this mends it. */
  if (shs_dict_root_of(dict->memory)->outer == 0 &&
      (shs_dict_clear(dict) < 0 || shs_dict_count(dict, &count) < 0 || count != 0))
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const struct shs_kind named = {.method = SHS_NAME};
  void *copy;
  if (posix_memalign(&copy, SHS_CACHE_LINE, size) != 0)
    return 0;
  struct shs_memory memory = {.base = memcpy(copy, data, size), .bytes = size, .kind = &named};
  if (shs_content_accept(SHS_DICT, &memory, 0) == 0) {
    shs_lock_init(&shs_dict_root_of(&memory)->lock);
    shs_dict_root_of(&memory)->has_holds = false;
    use(&(struct shs_storage){.memory = &memory});
  }
  free(copy);
  return 0;
}
