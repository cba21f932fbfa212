/* Builds Lua values from the untrusted body of a message.
 *
 * Storages start as empty objects, and get their memory once the body has been read, or when a hook
 * is about to see them. So a message that is refused for its body still has its holds.
 *
 * Each `get` pushes one value. When one returns false the status has been set, and the stack may
 * have anything on it. */
#include <math.h>

#include "core/error.h"
#include "lua/codec_state.h"

/* More storages than this are kept in a table instead of on the stack. */
#define STORAGES_ON_STACK 16

/* The fields of what the `load` hook gives. */
enum { CODE_MAKER = 1, CODE_UPVALUE_COUNT, CODE_REUSABLE };

struct decoder {
  lua_State *L;
  const uint8_t *start;
  struct shs_message message;
  bool functions;
  const struct shs_descriptors *descriptors;
  struct shs_codec *codec; /* found when first needed */
  /* Stack indices: what is repeated, by place (nil until needed), and the storages. */
  int repeated, storages;
  /* Each entry of a table takes a byte, which bounds what all tables together may reserve. */
  size_t entries_left;
  int depth, status;
  bool resolved;
};

static bool get_value(struct decoder *decoder);

#define fail(decoder, code, ...) ((decoder)->status = shs_fail(code, __VA_ARGS__), false)

static bool damaged(struct decoder *decoder, const char *how) {
  decoder->status = shs_message_damaged(how);
  return false;
}

static bool is_whole(struct decoder *decoder) {
  return !decoder->message.body.failed || damaged(decoder, "a value is cut short");
}

static bool allow_code(struct decoder *decoder, const char *what) {
  return decoder->functions ||
         fail(decoder, EPERM, "the message has %s, which needs functions = true", what);
}

static void push_hook(struct decoder *decoder, enum shs_hook hook) {
  if (decoder->codec == NULL)
    decoder->codec = shs_codec_of(decoder->L);
  shs_codec_push(decoder->L, decoder->codec, hook);
}

/* An error becomes a failure with `code`. */
static bool call(struct decoder *decoder, int arguments, int results, int code) {
  int status = lua_pcall(decoder->L, arguments, results, 0);
  return status == 0 || fail(decoder, status == LUA_ERRMEM ? ENOMEM : code,
                             "cannot decode the message: %s", shs_codec_error_text(decoder->L));
}

static bool descend(struct decoder *decoder) {
  if (decoder->depth == SHS_MAX_NESTING)
    return fail(decoder, EBADMSG, "the message is nested more than %d deep", SHS_MAX_NESTING);
  return shs_codec_check_stack(decoder->L, ++decoder->depth) ||
         fail(decoder, E2BIG, "the message is nested too deep for the Lua stack");
}

/* Identity */

/* `tag` is where the value on top of the stack began. */
static void remember(struct decoder *decoder, const uint8_t *tag) {
  if (*tag < SHS_TAG_REPEATED)
    return;
  lua_State *L = decoder->L;
  if (lua_isnil(L, decoder->repeated)) {
    lua_newtable(L);
    lua_replace(L, decoder->repeated);
  }
  lua_pushnumber(L, (double)(tag - decoder->start));
  lua_pushvalue(L, -2);
  lua_rawset(L, decoder->repeated);
}

static bool is_upvalue(uint8_t tag) {
  tag &= (uint8_t)~SHS_TAG_REPEATED;
  return tag == SHS_TAG_CONSTANT || tag == SHS_TAG_VARIABLE;
}

static bool get_repeat(struct decoder *decoder, bool of_upvalue) {
  lua_State *L = decoder->L;
  uint64_t place = shs_get_varint(&decoder->message.body);
  if (lua_istable(L, decoder->repeated)) {
    lua_pushnumber(L, (double)place);
    lua_rawget(L, decoder->repeated);
    if (!lua_isnil(L, -1) && is_upvalue(decoder->start[place]) == of_upvalue)
      return true;
  }
  return damaged(decoder, "it repeats a value that it does not have");
}

/* Numbers and strings */

static bool get_bytes(struct decoder *decoder, uint64_t length) {
  const uint8_t *bytes = shs_take(&decoder->message.body, length);
  if (!is_whole(decoder))
    return false;
  lua_pushlstring(decoder->L, (const char *)bytes, length);
  return true;
}

static bool get_text(struct decoder *decoder) {
  return get_bytes(decoder, shs_get_varint(&decoder->message.body));
}

static bool get_int32(struct decoder *decoder) {
  int32_t number;
  shs_get(&decoder->message.body, &number, sizeof number);
  lua_pushnumber(decoder->L, number);
  return is_whole(decoder);
}

static bool get_double(struct decoder *decoder) {
  double number;
  shs_get(&decoder->message.body, &number, sizeof number);
  lua_pushnumber(decoder->L, number);
  return is_whole(decoder);
}

static bool get_integer(struct decoder *decoder, bool is_signed) {
  uint32_t halves[2];
  shs_get(&decoder->message.body, halves, sizeof halves);
  push_hook(decoder, SHS_HOOK_JOIN_INTEGER);
  lua_pushboolean(decoder->L, is_signed);
  lua_pushnumber(decoder->L, halves[0]);
  lua_pushnumber(decoder->L, halves[1]);
  return is_whole(decoder) && call(decoder, 3, 1, EBADMSG);
}

/* Storages */

static void push_storage(const struct decoder *decoder, size_t index) {
  if (decoder->message.storage_count <= STORAGES_ON_STACK)
    lua_pushvalue(decoder->L, decoder->storages + (int)index);
  else
    lua_rawgeti(decoder->L, decoder->storages, (int)index + 1);
}

static struct shs_storage *storage_at(void *context, size_t index) {
  const struct decoder *decoder = context;
  push_storage(decoder, index);
  struct shs_storage *storage = lua_touserdata(decoder->L, -1);
  lua_pop(decoder->L, 1);
  return storage;
}

static void push_empty_storages(lua_State *L, size_t count) {
  if (count > STORAGES_ON_STACK)
    lua_createtable(L, (int)count, 0);
  for (size_t i = 0; i < count; i++) {
    shs_lua_push_object(L);
    if (count > STORAGES_ON_STACK)
      lua_rawseti(L, -2, (int)i + 1);
  }
}

static bool resolve_storages(struct decoder *decoder) {
  struct shs_message *message = &decoder->message;
  if (decoder->resolved || message->storage_count == 0)
    return true;
  decoder->resolved = true;
  decoder->status = shs_message_resolve(message, decoder->descriptors, storage_at, decoder);
  if (decoder->status < 0 && shs_lua_collect_for(decoder->L, decoder->status))
    decoder->status = shs_message_resolve(message, decoder->descriptors, storage_at, decoder);
  for (size_t i = 0; decoder->status == 0 && i < message->storage_count; i++) {
    push_storage(decoder, i);
    shs_lua_seal_object(decoder->L);
    lua_pop(decoder->L, 1);
  }
  return decoder->status == 0;
}

static bool get_storage(struct decoder *decoder) {
  uint64_t index = shs_get_varint(&decoder->message.body);
  if (decoder->message.body.failed || index >= decoder->message.storage_count)
    return damaged(decoder, "it refers to a storage that it does not have");
  push_storage(decoder, index);
  return true;
}

/* Tables */

static bool get_key(struct decoder *decoder) {
  lua_State *L = decoder->L;
  if (!get_value(decoder))
    return false;
  int type = lua_type(L, -1);
  return (type != LUA_TNIL && (type != LUA_TNUMBER || !isnan(lua_tonumber(L, -1)))) ||
         damaged(decoder, "a key is nil or NaN");
}

static bool is_registered(struct decoder *decoder) {
  lua_State *L = decoder->L;
  push_hook(decoder, SHS_HOOK_REGISTERED_NAMES);
  lua_pushvalue(L, -2);
  lua_rawget(L, -2);
  bool found = !lua_isnil(L, -1);
  lua_pop(L, 2);
  return found;
}

static bool get_metatable(struct decoder *decoder) {
  if (!get_value(decoder))
    return false;
  if (!lua_istable(decoder->L, -1))
    return damaged(decoder, "a metatable is not a table");
  if (!decoder->functions && !is_registered(decoder))
    return allow_code(decoder, "a metatable that is not registered");
  lua_setmetatable(decoder->L, -2);
  return true;
}

static bool get_table(struct decoder *decoder, const uint8_t *tag, bool has_metatable) {
  lua_State *L = decoder->L;
  struct shs_table_counts counts;
  shs_get(&decoder->message.body, &counts, sizeof counts);
  uint64_t entries = counts.items + 2 * (uint64_t)counts.pairs;
  if (decoder->message.body.failed || entries > decoder->entries_left || entries > INT32_MAX)
    return damaged(decoder, "a table is cut short");
  decoder->entries_left -= entries;
  if (!descend(decoder))
    return false;
  lua_createtable(L, (int)counts.items, (int)counts.pairs);
  remember(decoder, tag);
  for (uint32_t i = 1; i <= counts.items; i++) {
    if (!get_value(decoder))
      return false;
    lua_rawseti(L, -2, (int)i);
  }
  for (uint32_t i = 0; i < counts.pairs; i++) {
    if (!get_key(decoder) || !get_value(decoder))
      return false;
    lua_rawset(L, -3);
  }
  if (has_metatable && !get_metatable(decoder))
    return false;
  decoder->depth--;
  return true;
}

/* What travels by name or through a hook */

static bool get_registered(struct decoder *decoder) {
  push_hook(decoder, SHS_HOOK_FIND_REGISTERED);
  return get_text(decoder) && call(decoder, 1, 1, ENOENT);
}

static bool get_from_module(struct decoder *decoder, bool is_member) {
  push_hook(decoder, SHS_HOOK_FIND_IN_MODULE);
  return allow_code(decoder, "a module") && get_text(decoder) &&
         (!is_member || get_text(decoder)) && call(decoder, is_member ? 2 : 1, 1, ENOENT);
}

static bool get_packed(struct decoder *decoder, const uint8_t *tag, bool is_extension) {
  lua_State *L = decoder->L;
  int create = lua_gettop(L) + 1, fill = create + 1;
  push_hook(decoder, SHS_HOOK_FIND_MAKER);
  if (!descend(decoder) || !get_text(decoder))
    return false;
  lua_pushboolean(L, is_extension);
  lua_pushboolean(L, decoder->functions);
  if (!call(decoder, 3, 2, ENOENT))
    return false;
  lua_pushvalue(L, create);
  if (!get_value(decoder) || !resolve_storages(decoder) || !call(decoder, 1, 1, EINVAL))
    return false;
  remember(decoder, tag);
  lua_pushvalue(L, -1);
  lua_replace(L, create);
  if (!get_value(decoder))
    return false;
  if (!lua_isnil(L, fill) && !lua_isnil(L, -1) && !call(decoder, 2, 0, EINVAL))
    return false;
  lua_settop(L, create);
  decoder->depth--;
  return true;
}

/* Functions */

static const char *take_code(struct decoder *decoder, size_t *length) {
  struct shs_reader *body = &decoder->message.body;
  uint64_t place = shs_get_varint(body);
  if (place == 0)
    return shs_wire_take_text(body, length);
  if (place >= (uint64_t)(body->at - decoder->start))
    return NULL;
  struct shs_reader earlier = {decoder->start + place, body->at, false};
  return shs_wire_take_text(&earlier, length);
}

static bool get_code(struct decoder *decoder) {
  lua_State *L = decoder->L;
  size_t length;
  const char *bytes = take_code(decoder, &length);
  if (bytes == NULL)
    return damaged(decoder, "a function is cut short");
  push_hook(decoder, SHS_HOOK_LOADED_CODE);
  lua_pushlstring(L, bytes, length);
  lua_rawget(L, -2);
  lua_replace(L, -2);
  if (!lua_isnil(L, -1))
    return true;
  lua_pop(L, 1);
  push_hook(decoder, SHS_HOOK_LOAD);
  lua_pushlstring(L, bytes, length);
  return call(decoder, 1, 1, ENOEXEC);
}

/* A cell is a closure whose only upvalue is lent to others. lua/shstore/serializer/code.lua says
 * why every upvalue that can change needs one. */
static bool get_upvalue(struct decoder *decoder, int function, int number) {
  lua_State *L = decoder->L;
  const uint8_t *tag = shs_take(&decoder->message.body, 1);
  if (tag == NULL || (*tag != SHS_TAG_REPEAT && !is_upvalue(*tag)))
    return damaged(decoder, "an upvalue is missing");
  if (*tag != SHS_TAG_CONSTANT) {
    if (*tag != SHS_TAG_REPEAT)
      push_hook(decoder, SHS_HOOK_NEW_CELL);
    if (*tag == SHS_TAG_REPEAT ? !get_repeat(decoder, true) : !call(decoder, 0, 1, EINVAL))
      return false;
    remember(decoder, tag);
    lua_upvaluejoin(L, function, number, -1, 1);
    lua_pop(L, 1);
  }
  return *tag == SHS_TAG_REPEAT || (get_value(decoder) && lua_setupvalue(L, function, number));
}

/* Replaces the code on top of the stack with its kept closure, unless the last job to run that gave
 * it another environment. */
static bool reuse_closure(lua_State *L) {
  lua_rawgeti(L, -1, CODE_REUSABLE);
  lua_getfenv(L, -1);
  if (!lua_rawequal(L, -1, LUA_GLOBALSINDEX)) {
    lua_pop(L, 2);
    return false;
  }
  lua_pop(L, 1);
  lua_replace(L, -2);
  return true;
}

static bool get_function(struct decoder *decoder, const uint8_t *tag, bool is_reusable) {
  lua_State *L = decoder->L;
  if (!allow_code(decoder, "a function") || !get_code(decoder))
    return false;
  if (is_reusable && reuse_closure(L)) {
    remember(decoder, tag);
    return true;
  }
  lua_rawgeti(L, -1, CODE_UPVALUE_COUNT);
  int upvalue_count = (int)lua_tonumber(L, -1);
  lua_rawgeti(L, -2, CODE_MAKER);
  if (!call(decoder, 0, 1, ENOEXEC))
    return false;
  int function = lua_gettop(L) - 2;
  lua_replace(L, function);
  lua_pop(L, 1);
  remember(decoder, tag);
  if (upvalue_count == 0)
    return true;
  if (!descend(decoder))
    return false;
  for (int number = 1; number <= upvalue_count; number++)
    if (!get_upvalue(decoder, function, number))
      return false;
  decoder->depth--;
  return true;
}

/* Any value */

/* Those that have nothing inside that could refer back to them. */
static bool get_leaf(struct decoder *decoder, uint8_t kind) {
  switch (kind) {
  case SHS_TAG_NIL:
    lua_pushnil(decoder->L);
    return true;
  case SHS_TAG_FALSE:
  case SHS_TAG_TRUE:
    lua_pushboolean(decoder->L, kind == SHS_TAG_TRUE);
    return true;
  case SHS_TAG_INT32:
    return get_int32(decoder);
  case SHS_TAG_DOUBLE:
    return get_double(decoder);
  case SHS_TAG_INT64:
  case SHS_TAG_UINT64:
    return get_integer(decoder, kind == SHS_TAG_INT64);
  case SHS_TAG_STRING:
    return get_text(decoder);
  case SHS_TAG_STORAGE:
    return get_storage(decoder);
  case SHS_TAG_REPEAT:
    return get_repeat(decoder, false);
  case SHS_TAG_REGISTERED:
    return get_registered(decoder);
  case SHS_TAG_MODULE:
  case SHS_TAG_MODULE_MEMBER:
    return get_from_module(decoder, kind == SHS_TAG_MODULE_MEMBER);
  default:
    return damaged(decoder, "a value is of no known kind");
  }
}

static bool get_tagged(struct decoder *decoder, const uint8_t *tag) {
  uint8_t kind = *tag & (uint8_t)~SHS_TAG_REPEATED;
  switch (kind) {
  case SHS_TAG_TABLE:
  case SHS_TAG_TABLE_WITH_METATABLE:
    return get_table(decoder, tag, kind == SHS_TAG_TABLE_WITH_METATABLE);
  case SHS_TAG_FUNCTION:
  case SHS_TAG_REUSABLE_FUNCTION:
    return get_function(decoder, tag, kind == SHS_TAG_REUSABLE_FUNCTION);
  case SHS_TAG_REGISTERED_OBJECT:
  case SHS_TAG_EXTENSION_OBJECT:
    return get_packed(decoder, tag, kind == SHS_TAG_EXTENSION_OBJECT);
  default:
    if (!get_leaf(decoder, kind))
      return false;
    remember(decoder, tag);
    return true;
  }
}

static inline bool get_value(struct decoder *decoder) {
  const uint8_t *tag = shs_take(&decoder->message.body, 1);
  if (tag == NULL)
    return is_whole(decoder);
  if (*tag < SHS_TAG_SMALL_INTEGER || *tag >= SHS_TAG_REPEATED)
    return get_tagged(decoder, tag);
  if (*tag >= SHS_TAG_SHORT_STRING)
    return get_bytes(decoder, *tag - SHS_TAG_SHORT_STRING);
  lua_pushnumber(decoder->L, *tag - SHS_TAG_SMALL_INTEGER);
  return true;
}

/* The message */

static bool get_values(struct decoder *decoder) {
  const struct shs_reader *body = &decoder->message.body;
  for (int count = 1; body->at < body->end; count++) {
    if (count % SHS_SLOTS_PER_LEVEL == 0 && !shs_codec_check_stack(decoder->L, 0))
      return fail(decoder, E2BIG, "the message has more values than the Lua stack can hold");
    if (!get_value(decoder))
      return false;
  }
  return resolve_storages(decoder);
}

int shs_lua_decode(lua_State *L, const void *bytes, size_t length, bool functions,
                   const struct shs_descriptors *descriptors) {
  struct decoder decoder = {
      .L = L, .start = bytes, .functions = functions, .descriptors = descriptors};
  int status = shs_message_parse(bytes, length, &decoder.message);
  if (status < 0)
    return status;
  if (decoder.message.body.at == decoder.message.body.end && decoder.message.storage_count == 0)
    return 0;
  if (!lua_checkstack(L, STORAGES_ON_STACK + SHS_STACK_STRIDE))
    return shs_fail(E2BIG, "the Lua stack has no room for a message");
  decoder.entries_left = length;
  lua_pushnil(L);
  decoder.repeated = lua_gettop(L);
  decoder.storages = decoder.repeated + 1;
  push_empty_storages(L, decoder.message.storage_count);
  int below = lua_gettop(L);

  if (!get_values(&decoder)) {
    lua_settop(L, below);
    for (size_t i = 0; i < decoder.message.storage_count; i++)
      shs_storage_release(storage_at(&decoder, i));
    lua_settop(L, decoder.repeated - 1);
    return decoder.status;
  }
  int count = lua_gettop(L) - below;
  for (; below >= decoder.repeated; below--)
    lua_remove(L, below);
  return count;
}
