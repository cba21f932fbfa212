/* The module "shstore.native.dict_hot": the C half of the dictionary's commonest calls. They are
 * reached through the FFI, with objects known to be dictionaries. Each gives LEFT, having changed
 * nothing, when it is not a plain outcome; the Lua half then calls the ordinary method.
 *
 * A key or a value comes as its text and that text's length, or as NULL and a number. */
#include <errno.h>
#include <math.h>

#include "ipc/dict.h"
#include "lua/base/access.h"

/* lua/shstore/dict.lua has these too. An outcome from 0 up is the length of a string. */
enum outcome { DONE = -1, ABSENT = -2, PRESENT = -3, NUMBER = -4, YES = -5, NO = -6, LEFT = -7 };

static inline bool to_key(const struct shs_storage *dict, const char *text, double *number,
                          struct shs_datum *key) {
  *number += 0.0; /* -0 is the key 0 */
  if (text == NULL)
    *key = (struct shs_datum){SHS_DATUM_NUMBER, number, sizeof *number};
  else
    *key = (struct shs_datum){SHS_DATUM_STRING, text, (size_t)(int64_t)*number};
  return dict->memory != NULL && key->length <= SHS_DICT_MAX_KEY && !isnan(*number);
}

/* The Lua half reads a result from a buffer that all its calls share. A hook or a finalizer may
 * have interrupted it in doing so. */
static bool may_use_buffer(const struct shs_storage *dict) {
  return !shs_lua_is_in_hook(shs_lua_state_of(dict));
}

/* LuaJIT keeps its other values inside NaNs, and the FFI loads a NaN as it is. */
static int give_number(double *buffer) {
  if (isnan(*buffer))
    *buffer = NAN;
  return NUMBER;
}

static int get(void *dict, const char *text, double number, double *buffer, int room) {
  struct shs_datum key;
  struct shs_datum_copy value = {.bytes = buffer, .room = (size_t)room};
  if (!to_key(dict, text, &number, &key) || !may_use_buffer(dict))
    return LEFT;
  int status = shs_dict_get(dict, &key, &value);
  if (status < 0)
    return status == -ENOENT ? ABSENT : LEFT;
  switch (value.kind) {
  case SHS_DATUM_STRING:
    return (int)value.length;
  case SHS_DATUM_NUMBER:
    return give_number(buffer);
  case SHS_DATUM_BOOLEAN:
    return *(const uint8_t *)buffer ? YES : NO;
  default:
    return LEFT;
  }
}

/* A `ttl` of 0 is none. */
static int64_t to_expiry(double ttl) {
  return ttl == 0 ? SHS_FOREVER : shs_os_deadline(ttl);
}

static int set(void *dict, const char *text, double number, int kind, const char *value_text,
               double value, double ttl, bool only_if_absent) {
  uint8_t boolean = value != 0;
  struct shs_dict_write write = {.value = {(enum shs_datum_kind)kind, &value, sizeof value},
                                 .expires = to_expiry(ttl),
                                 .only_if_absent = only_if_absent};
  if (kind == SHS_DATUM_STRING)
    write.value = (struct shs_datum){SHS_DATUM_STRING, value_text, (size_t)(int64_t)value};
  else if (kind == SHS_DATUM_BOOLEAN)
    write.value = (struct shs_datum){SHS_DATUM_BOOLEAN, &boolean, sizeof boolean};
  if (!to_key(dict, text, &number, &write.key))
    return LEFT;
  int status = shs_dict_set(dict, &write);
  return status == 0 ? DONE : status == -EEXIST ? PRESENT : LEFT;
}

static int incr(void *dict, const char *text, double number, double amount, double ttl,
                double *buffer) {
  struct shs_datum key;
  if (!to_key(dict, text, &number, &key) || !may_use_buffer(dict))
    return LEFT;
  *buffer = amount;
  return shs_dict_incr(dict, &key, buffer, to_expiry(ttl)) == 0 ? give_number(buffer) : LEFT;
}

/* Negative if it is left to the ordinary method. */
static double count(void *dict) {
  int64_t keys;
  bool is_live = ((const struct shs_storage *)dict)->memory != NULL;
  return is_live && shs_dict_count(dict, &keys) == 0 ? (double)keys : LEFT;
}

SHS_LUA_MODULE(dict_hot) {
  static const struct shs_ffi_function functions[] = {
      SHS_FFI(int, get, (void *, const char *, double, double *, int)),
      SHS_FFI(int, set, (void *, const char *, double, int, const char *, double, double, bool)),
      SHS_FFI(int, incr, (void *, const char *, double, double, double, double *)),
      SHS_FFI(double, count, (void *)),
      {NULL, NULL, NULL},
  };
  shs_lua_push_ffi(L, functions);
  return 1;
}
