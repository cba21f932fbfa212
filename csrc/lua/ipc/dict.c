/* The methods of dictionaries, for every case. dict_hot.c does the common ones faster. */
#include "ipc/dict.h"

#include <errno.h>
#include <math.h>

#include "core/base/error.h"
#include "lua/base/interrupt.h"
#include "lua/base/state.h"
#include "lua/codec.h"
#include "lua/ipc/content.h"

enum { SELF = 1, KEY, VALUE, TTL };

/* Gives a pending hook its turn first. That, like any Lua code, may release the dictionary. */
static const struct shs_storage *check_dict(lua_State *L) {
  shs_lua_run_hook(L);
  return shs_lua_check_object(L, SELF, SHS_DICT, "self");
}

/* Where the bytes of a number or a boolean are kept. */
union scalar {
  double number;
  uint8_t boolean;
};

/* Anything that must be encoded has the kind SHS_DATUM_MESSAGE, and no bytes yet. */
static struct shs_datum to_datum(lua_State *L, int index, union scalar *scalar) {
  struct shs_datum datum = {SHS_DATUM_STRING, scalar, 0};
  switch (lua_type(L, index)) {
  case LUA_TSTRING:
    datum.bytes = lua_tolstring(L, index, &datum.length);
    return datum;
  case LUA_TNUMBER:
    scalar->number = lua_tonumber(L, index);
    return (struct shs_datum){SHS_DATUM_NUMBER, scalar, sizeof scalar->number};
  case LUA_TBOOLEAN:
    scalar->boolean = (uint8_t)lua_toboolean(L, index);
    return (struct shs_datum){SHS_DATUM_BOOLEAN, scalar, sizeof scalar->boolean};
  default:
    datum.kind = lua_isnoneornil(L, index) ? SHS_DATUM_NIL : SHS_DATUM_MESSAGE;
    return datum;
  }
}

static struct shs_datum check_key(lua_State *L, union scalar *scalar) {
  check_dict(L);
  struct shs_datum key = to_datum(L, KEY, scalar);
  if (key.kind == SHS_DATUM_NIL || key.kind == SHS_DATUM_MESSAGE ||
      (key.kind == SHS_DATUM_NUMBER && isnan(scalar->number)))
    shs_lua_refuse(L, KEY, "key", "a string, a boolean or a number other than NaN");
  if (key.length > SHS_DICT_MAX_KEY)
    shs_lua_raise(L, "key has %zu bytes, and the limit is %d", key.length, SHS_DICT_MAX_KEY);
  if (key.kind == SHS_DATUM_NUMBER)
    scalar->number += 0.0; /* -0 is the key 0 */
  return key;
}

static int64_t check_ttl(lua_State *L) {
  if (lua_isnoneornil(L, TTL))
    return SHS_FOREVER;
  if (lua_type(L, TTL) != LUA_TNUMBER || !(lua_tonumber(L, TTL) > 0))
    shs_lua_refuse(L, TTL, "ttl", "a positive number of seconds");
  return shs_os_deadline(lua_tonumber(L, TTL));
}

/* Running out of memory raises, as it does everywhere in Lua. */
static int fail(lua_State *L, int status) {
  if (status == -ENOMEM)
    shs_lua_check(L, status);
  return shs_lua_failure(L, status);
}

/* Whether a call that failed is to be made again. No collection makes room in a full name. */
static bool should_retry(lua_State *L, int status, bool *has_collected) {
  if (status >= 0 || status == -EINTR)
    return status == -EINTR;
  const struct shs_storage *dict = lua_touserdata(L, SELF);
  if (*has_collected || (status == -ENOSPC && dict->memory->kind->method == SHS_NAME))
    return false;
  *has_collected = true;
  return shs_lua_collect_for(L, status);
}

/* Reading */

/* A key or a value on its way to Lua. */
struct reading {
  struct shs_datum_copy copy;
  struct shs_incoming message;
  union scalar room[128];
};

static void begin_reading(struct reading *reading) {
  shs_incoming_init(&reading->message, NULL, 0);
  reading->copy = (struct shs_datum_copy){
      .bytes = reading->room, .room = sizeof reading->room, .message = &reading->message};
}

/* A cleanup handler. */
static void end_reading(struct reading *reading) {
  shs_incoming_abort(&reading->message);
  if (reading->copy.bytes != reading->room)
    shs_os_free(reading->copy.bytes);
}

/* After -ERANGE: gives -EINTR, so that the call is made again, or -ENOMEM. */
static int make_room(struct reading *reading) {
  size_t length = reading->copy.length;
  if (length <= reading->copy.room)
    return -EINTR;
  void *bytes = shs_os_alloc(length);
  if (bytes == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot read a value of %zu bytes", length);
  end_reading(reading);
  reading->copy.bytes = bytes;
  reading->copy.room = length;
  return -EINTR;
}

static int push_reading(lua_State *L, struct reading *reading) {
  const union scalar *scalar = reading->copy.bytes;
  switch (reading->copy.kind) {
  case SHS_DATUM_MESSAGE:
    return shs_lua_decode_one(L, &reading->message, SHS_DECODE_DATA);
  case SHS_DATUM_NUMBER:
    lua_pushnumber(L, scalar->number);
    return 1;
  case SHS_DATUM_BOOLEAN:
    lua_pushboolean(L, scalar->boolean);
    return 1;
  default:
    if (reading->copy.length > SHS_LUA_LONGEST_STRING)
      return shs_fail(EOVERFLOW, "the value is too long for a Lua string");
    lua_pushlstring(L, reading->copy.bytes, reading->copy.length);
    return 1;
  }
}

static int dict_get(lua_State *L) {
  union scalar scalar;
  struct shs_datum key = check_key(L, &scalar);
  struct reading value __attribute__((cleanup(end_reading)));
  begin_reading(&value);
  bool has_collected = false;
  int status;
  do {
    value.copy.kind = SHS_DATUM_NIL;
    status = shs_dict_get(check_dict(L), &key, &value.copy);
    if (status == -ERANGE)
      status = make_room(&value);
  } while (should_retry(L, status, &has_collected));
  if (status == -ENOENT && value.copy.kind == SHS_DATUM_NIL) {
    lua_pushnil(L);
    return 1;
  }
  if (status == 0)
    status = push_reading(L, &value);
  return status < 0 ? fail(L, status) : 1;
}

static int read_next(lua_State *L, const struct shs_datum *after, struct reading *key,
                     struct reading *value) {
  bool has_collected = false;
  int status;
  do {
    value->copy.kind = SHS_DATUM_NIL;
    status = shs_dict_next(check_dict(L), after, &key->copy, &value->copy);
    if (status == -ERANGE && (status = make_room(key)) == -EINTR)
      status = make_room(value);
  } while (should_retry(L, status, &has_collected));
  return status;
}

/* As Lua's `next`, but the key need not be there any more. */
static int dict_next(lua_State *L) {
  union scalar scalar;
  bool is_first = lua_isnoneornil(L, KEY);
  struct shs_datum after = is_first ? (struct shs_datum){0} : check_key(L, &scalar);
  struct reading key __attribute__((cleanup(end_reading)));
  struct reading value __attribute__((cleanup(end_reading)));
  begin_reading(&key);
  begin_reading(&value);
  int status = read_next(L, is_first ? NULL : &after, &key, &value);
  if (value.copy.kind == SHS_DATUM_NIL) {
    shs_lua_check(L, status == -ENOENT ? 0 : status);
    return 0;
  }
  push_reading(L, &key);
  if (status < 0 || push_reading(L, &value) < 0) {
    struct shs_saved_error error;
    shs_error_save(&error);
    shs_lua_raise(L, "cannot read the value at the key %s: %s", shs_lua_describe(L, -1),
                  error.message);
  }
  return 2;
}

static int dict_pairs(lua_State *L) {
  check_dict(L);
  lua_pushcfunction(L, dict_next);
  lua_pushvalue(L, SELF);
  return 2;
}

/* Writing */

/* A hook or a finalizer may encode too, and overwrite the message. So it is encoded for each try.
 */
static int encode_and_set(lua_State *L, struct shs_dict_write *write) {
  static const struct shs_encoding encoding = {.custody = {.keeper = SHS_KEEPER_PROCESS},
                                               .first_name = "value"};
  const struct shs_storage *dict = check_dict(L);
  if (write->value.kind != SHS_DATUM_MESSAGE)
    return shs_dict_set(dict, write);
  const struct shs_outgoing *message = shs_lua_encode(L, VALUE, 1, &encoding);
  write->value = (struct shs_datum){SHS_DATUM_MESSAGE, message->bytes, message->length};
  write->has_holds = message->memory_count > 0;
  int status = -EINTR;
  if (message->length > SHS_DICT_MAX_VALUE)
    status = shs_fail(EMSGSIZE, "the value has %zu bytes, and the limit is %u", message->length,
                      SHS_DICT_MAX_VALUE);
  else if (dict->memory != NULL)
    status = shs_dict_set(dict, write);
  if (status < 0)
    shs_outgoing_abort(message);
  if (status == -EMSGSIZE)
    shs_lua_check(L, status);
  return status;
}

static int write_value(lua_State *L, bool only_if_absent) {
  union scalar key, value;
  struct shs_dict_write write = {.key = check_key(L, &key), .only_if_absent = only_if_absent};
  write.value = to_datum(L, VALUE, &value);
  if (only_if_absent && write.value.kind == SHS_DATUM_NIL)
    shs_lua_raise(L, "value is nil, which cannot be added; set deletes a key");
  write.expires = check_ttl(L);
  bool has_collected = false;
  int status;
  do
    status = encode_and_set(L, &write);
  while (should_retry(L, status, &has_collected));
  if (status == -EEXIST)
    status = shs_fail(EEXIST, SHS_DICT_KEY_EXISTS);
  return status < 0 ? fail(L, status) : shs_lua_return_self(L);
}

static int dict_set(lua_State *L) {
  return write_value(L, false);
}

static int dict_add(lua_State *L) {
  return write_value(L, true);
}

static int dict_incr(lua_State *L) {
  union scalar scalar;
  struct shs_datum key = check_key(L, &scalar);
  if (!lua_isnoneornil(L, VALUE) && lua_type(L, VALUE) != LUA_TNUMBER)
    shs_lua_refuse(L, VALUE, "n", "a number");
  double number = luaL_optnumber(L, VALUE, 1);
  int64_t expires = check_ttl(L);
  bool has_collected = false;
  int status;
  do
    status = shs_dict_incr(check_dict(L), &key, &number, expires);
  while (should_retry(L, status, &has_collected));
  if (status < 0)
    return fail(L, status);
  lua_pushnumber(L, number);
  return 1;
}

static int dict_length(lua_State *L) {
  int64_t count = 0;
  bool has_collected = false;
  int status;
  do
    status = shs_dict_count(check_dict(L), &count);
  while (should_retry(L, status, &has_collected));
  shs_lua_check(L, status);
  lua_pushnumber(L, (lua_Number)count);
  return 1;
}

static int dict_clear(lua_State *L) {
  bool has_collected = false;
  int status;
  do
    status = shs_dict_clear(check_dict(L));
  while (should_retry(L, status, &has_collected));
  shs_lua_check(L, status);
  return shs_lua_return_self(L);
}

static int make_dict(const struct shs_placement *placement, struct shs_storage *dict, void *bytes) {
  return shs_dict_create(placement, *(const int64_t *)bytes, dict);
}

static int dict_new(lua_State *L) {
  static const char *const keys[] = {"bytes", "shared", "name", "persist", NULL};
  struct shs_placement placement;
  shs_lua_check_placement(L, 1, keys, &placement);
  int64_t bytes = SHS_DICT_DEFAULT_BYTES;
  if (shs_lua_push_option(L, 1, "bytes"))
    bytes = shs_lua_check_integer(L, -1, "bytes", 1, SHS_DICT_MAX_BYTES);
  return shs_lua_make_content(L, &placement, make_dict, &bytes);
}

SHS_LUA_MODULE(dict) {
  static const luaL_Reg methods[] = {
      {"get", dict_get},      {"set", dict_set},       {"add", dict_add},
      {"incr", dict_incr},    {"clear", dict_clear},   {"pairs", dict_pairs},
      {"__len", dict_length}, {"__pairs", dict_pairs}, {NULL, NULL},
  };
  lua_newtable(L);
  shs_lua_define_class(L, SHS_DICT, methods);
  lua_setfield(L, -2, "metatable");
  lua_pushcfunction(L, dict_new);
  lua_setfield(L, -2, "new");
  lua_pushliteral(L, SHS_DICT_KEY_EXISTS);
  lua_setfield(L, -2, "KEY_EXISTS");
  return 1;
}
