/* Builds Lua values from the untrusted body of a message.
 *
 * Storages start as empty objects, and get their memory once the body has been read, or when a hook
 * is about to see them. The holds are used up last, so a failure leaves them. */
#include <math.h>

#include "lua/codec/decoder.h"

/* More storages than this are kept in a table instead of on the stack. */
#define STORAGES_ON_STACK 16
/* What the luajit program raises for Ctrl-C, after a position. */
#define INTERRUPTION "interrupted!"

static inline bool get_value(struct decoder *decoder);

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

static bool get_integer(struct decoder *decoder, enum shs_type type) {
  struct shs_scalar integer = {.type = type};
  shs_get(&decoder->message.body, &integer.as, sizeof integer.as);
  shs_lua_push_cdata(decoder->L, integer);
  return is_whole(decoder);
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

/* Returns how many stack slots they take. */
static int push_empty_storages(lua_State *L, size_t count) {
  if (count > STORAGES_ON_STACK)
    lua_createtable(L, (int)count, 0);
  for (size_t i = 0; i < count; i++) {
    shs_lua_push_object(L);
    if (count > STORAGES_ON_STACK)
      lua_rawseti(L, -2, (int)i + 1);
  }
  return count > STORAGES_ON_STACK ? 1 : (int)count;
}

/* `open` is shs_message_peek or shs_message_resolve. */
static bool open_storages(struct decoder *decoder, shs_message_opener *open) {
  struct shs_message *message = &decoder->message;
  if (message->storage_count == 0)
    return true;
  decoder->status = open(message, decoder->descriptors, storage_at, decoder);
  if (decoder->status < 0 && shs_lua_collect_for(decoder->L, decoder->status))
    decoder->status = open(message, decoder->descriptors, storage_at, decoder);
  if (decoder->status < 0)
    return false;
  for (; decoder->sealed < message->storage_count; decoder->sealed++) {
    push_storage(decoder, decoder->sealed);
    shs_lua_seal_object(decoder->L);
    lua_pop(decoder->L, 1);
  }
  return true;
}

static void release_storages(struct decoder *decoder) {
  for (size_t i = 0; i < decoder->message.storage_count; i++)
    shs_storage_release(storage_at(decoder, i));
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
  const uint8_t *tag = decoder->message.body.at;
  if (!get_value(decoder))
    return false;
  if (*tag >= SHS_TAG_SMALL_INTEGER && *tag < SHS_TAG_REPEATED)
    return true;
  int type = lua_type(L, -1);
  return (type != LUA_TNIL && (type != LUA_TNUMBER || !isnan(lua_tonumber(L, -1)))) ||
         damaged(decoder, "a key is nil or NaN");
}

static bool get_metatable(struct decoder *decoder) {
  if (!get_value(decoder))
    return false;
  if (!lua_istable(decoder->L, -1))
    return damaged(decoder, "a metatable is not a table");
  if (!decoder->functions &&
      !shs_codec_is_registered(decoder->L, codec_of(decoder), lua_gettop(decoder->L)))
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

bool shs_decode_fail_call(struct decoder *decoder, int code) {
  const char *text = shs_codec_error_text(decoder->L), *found = strstr(text, INTERRUPTION);
  bool is_interruption = found != NULL && strcmp(found, INTERRUPTION) == 0;
  return fail(decoder, is_interruption ? EINTR : code, "cannot decode the message: %s", text);
}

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
  if (!get_value(decoder) || !open_storages(decoder, shs_message_peek) ||
      !call(decoder, 1, 1, EINVAL))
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
    return get_integer(decoder, kind == SHS_TAG_INT64 ? SHS_INT64 : SHS_UINT64);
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
    return shs_decode_function(decoder, tag, kind == SHS_TAG_REUSABLE_FUNCTION);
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

bool shs_decode_value(struct decoder *decoder) {
  return get_value(decoder);
}

/* The message */

static bool get_values(struct decoder *decoder, int *count) {
  const struct shs_reader *body = &decoder->message.body;
  while (body->at < body->end) {
    if (++*count % SHS_SLOTS_PER_LEVEL == 0 && !shs_codec_check_stack(decoder->L, 0))
      return fail(decoder, E2BIG, "the message has more values than the Lua stack can hold");
    if (!get_value(decoder))
      return false;
  }
  return open_storages(decoder, shs_message_resolve);
}

static int decode_once(lua_State *L, const void *bytes, size_t length, bool functions,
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
  int below = decoder.repeated + push_empty_storages(L, decoder.message.storage_count);

  int count = 0;
  if (!get_values(&decoder, &count)) {
    lua_settop(L, below);
    release_storages(&decoder);
    lua_settop(L, decoder.repeated - 1);
    return decoder.status;
  }
  for (; below >= decoder.repeated; below--)
    lua_remove(L, below);
  return count;
}

static void interrupt(lua_State *L, lua_Debug *event) {
  (void)event;
  lua_sethook(L, NULL, 0, 0);
  luaL_error(L, INTERRUPTION);
}

/* Ctrl-C in one of the decoder's Lua functions would be swallowed, and the message lost with it.
 * So the message is decoded again, and the interruption put off until the next instruction. */
int shs_lua_decode(lua_State *L, const void *bytes, size_t length, bool functions,
                   const struct shs_descriptors *descriptors) {
  int count = decode_once(L, bytes, length, functions, descriptors);
  if (count != -EINTR)
    return count;
  count = decode_once(L, bytes, length, functions, descriptors);
  if (count != -EINTR)
    lua_sethook(L, interrupt, LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT, 1);
  return count;
}
