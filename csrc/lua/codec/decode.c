/* Builds Lua values from the untrusted body of a message. */
#include <math.h>

#include "lua/codec/decoder.h"

/* More storages than this are kept in a table instead of on the stack. */
#define STORAGES_ON_STACK 16

static inline bool get_value(struct decoder *decoder);

/* Numbers and strings */

static bool get_bytes(struct decoder *decoder, uint64_t length) {
  const uint8_t *bytes = shs_take(&decoder->body, length);
  if (!is_whole(decoder))
    return false;
  lua_pushlstring(decoder->L, (const char *)bytes, length);
  return true;
}

static bool get_text(struct decoder *decoder) {
  return get_bytes(decoder, shs_get_varint(&decoder->body));
}

static bool get_int32(struct decoder *decoder) {
  int32_t number;
  shs_get(&decoder->body, &number, sizeof number);
  lua_pushnumber(decoder->L, number);
  return is_whole(decoder);
}

static bool get_double(struct decoder *decoder) {
  double number;
  shs_get(&decoder->body, &number, sizeof number);
  lua_pushnumber(decoder->L, number);
  return is_whole(decoder);
}

static bool get_integer(struct decoder *decoder, enum shs_type type) {
  struct shs_scalar integer = {.type = type};
  shs_get(&decoder->body, &integer.as, sizeof integer.as);
  shs_lua_push_cdata(decoder->L, integer);
  return is_whole(decoder);
}

/* Storages */

static size_t storage_count(const struct decoder *decoder) {
  return decoder->incoming->message.storage_count;
}

/* Pushes the object that was made for a storage, or nil. */
static void push_storage(const struct decoder *decoder, size_t index) {
  if (storage_count(decoder) <= STORAGES_ON_STACK)
    lua_pushvalue(decoder->L, decoder->storages + (int)index);
  else
    lua_rawgeti(decoder->L, decoder->storages, (int)index + 1);
}

static void make_storage(const struct decoder *decoder, size_t index) {
  lua_State *L = decoder->L;
  const struct shs_storage *storage = &decoder->incoming->storages[index];
  struct shs_storage *object = shs_lua_push_typed(L, storage->layout.content, storage->layout.type);
  *object = *storage;
  shs_memory_retain(object->memory);
  shs_lua_note_filled(object);
  lua_pushvalue(L, -1);
  if (storage_count(decoder) <= STORAGES_ON_STACK)
    lua_replace(L, decoder->storages + (int)index);
  else
    lua_rawseti(L, decoder->storages, (int)index + 1);
}

static bool open_storages(struct decoder *decoder) {
  if (decoder->is_open)
    return true;
  decoder->status = shs_incoming_open(decoder->incoming);
  if (decoder->status < 0 && shs_lua_collect_for(decoder->L, decoder->status))
    decoder->status = shs_incoming_open(decoder->incoming);
  /* Pacing waits until the storages are open. Otherwise it could collect this process's last view
   * of a memory that comes in every message, which would then count as new each time. */
  decoder->is_open = decoder->status == 0;
  if (decoder->is_open)
    shs_lua_pace(decoder->L);
  return decoder->is_open;
}

static void release_storages(const struct decoder *decoder) {
  for (size_t i = 0; i < storage_count(decoder); i++) {
    push_storage(decoder, i);
    if (!lua_isnil(decoder->L, -1))
      shs_lua_release_object(decoder->L, -1);
    lua_pop(decoder->L, 1);
  }
}

static bool get_storage_index(struct decoder *decoder, size_t *index) {
  *index = shs_get_varint(&decoder->body);
  if (decoder->body.failed || *index >= storage_count(decoder))
    return damaged(decoder, "it refers to a storage that it does not have");
  return open_storages(decoder);
}

static bool get_storage(struct decoder *decoder) {
  size_t index;
  if (!get_storage_index(decoder, &index))
    return false;
  push_storage(decoder, index);
  if (lua_isnil(decoder->L, -1)) {
    lua_pop(decoder->L, 1);
    make_storage(decoder, index);
  }
  return true;
}

/* Tables */

static bool get_key(struct decoder *decoder) {
  lua_State *L = decoder->L;
  const uint8_t *tag = decoder->body.at;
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
  shs_get(&decoder->body, &counts, sizeof counts);
  uint64_t entries = counts.items + 2 * (uint64_t)counts.pairs;
  if (decoder->body.failed || entries > decoder->entries_left || entries > INT32_MAX)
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

/* Pushes what the names on top of the stack stand for, if its module is a table that is loaded. */
static bool find_loaded(struct decoder *decoder, int names) {
  lua_State *L = decoder->L;
  int top = lua_gettop(L);
  push_hook(decoder, SHS_HOOK_MODULES);
  for (int i = names - 1; i >= 0; i--) {
    lua_pushvalue(L, top - i);
    lua_rawget(L, -2);
    if (i == names - 1 ? !lua_istable(L, -1) : !lua_toboolean(L, -1)) {
      lua_settop(L, top);
      return false;
    }
  }
  return true;
}

static bool get_from_module(struct decoder *decoder, bool is_member) {
  lua_State *L = decoder->L;
  int place = lua_gettop(L) + 1, names = is_member ? 2 : 1;
  if (!allow_code(decoder, "a module") || !get_text(decoder) || (is_member && !get_text(decoder)))
    return false;
  if (find_loaded(decoder, names)) {
    lua_replace(L, place);
    lua_settop(L, place);
    return true;
  }
  push_hook(decoder, SHS_HOOK_FIND_IN_MODULE);
  lua_insert(L, place);
  return call(decoder, names, 1, ENOENT);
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
  if (!get_value(decoder) || !call(decoder, 1, 1, EINVAL))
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

/* Reads a value that contains no others. */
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
  const uint8_t *tag = shs_take(&decoder->body, 1);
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
  const struct shs_reader *body = &decoder->body;
  while (body->at < body->end) {
    if (++*count % SHS_SLOTS_PER_LEVEL == 0 && !shs_codec_check_stack(decoder->L, 0))
      return fail(decoder, E2BIG, "the message has more values than the Lua stack can hold");
    if (!get_value(decoder))
      return false;
  }
  return true;
}

/* Parses the message, and pushes the slots for its storages. */
static bool begin(struct decoder *decoder) {
  lua_State *L = decoder->L;
  struct shs_incoming *incoming = decoder->incoming;
  if ((decoder->status = shs_incoming_parse(incoming)) < 0)
    return false;
  if (!lua_checkstack(L, STORAGES_ON_STACK + SHS_STACK_STRIDE))
    return fail(decoder, E2BIG, "the Lua stack has no room for a message");
  decoder->start = incoming->bytes;
  decoder->body = incoming->message.body;
  decoder->entries_left = incoming->length;
  decoder->storages = lua_gettop(L) + 1;
  if (storage_count(decoder) > STORAGES_ON_STACK)
    lua_createtable(L, (int)storage_count(decoder), 0);
  else if (storage_count(decoder) > 0)
    lua_settop(L, decoder->storages - 1 + (int)storage_count(decoder));
  return true;
}

/* Reads the prefix, if there is one, for what the message repeats of it. */
static bool get_prefix(struct decoder *decoder) {
  size_t index;
  if (decoder->body.at == decoder->body.end || *decoder->body.at != SHS_TAG_PREFIX)
    return true;
  decoder->body.at++;
  if (!get_storage_index(decoder, &index))
    return false;
  const struct shs_storage *bytes = &decoder->incoming->storages[index];
  struct shs_incoming incoming __attribute__((cleanup(shs_incoming_abort)));
  shs_incoming_init(&incoming, shs_storage_data(bytes), shs_storage_bytes(bytes));
  struct decoder inner = {.L = decoder->L,
                          .incoming = &incoming,
                          .functions = true,
                          .origin = SHS_IN_PREFIX,
                          .repeated = decoder->repeated};
  int top = lua_gettop(decoder->L), count = 0;
  bool is_read = begin(&inner) && get_values(&inner, &count);
  lua_settop(decoder->L, top);
  decoder->prefix = incoming.bytes;
  decoder->status = inner.status;
  return is_read;
}

static int decode(lua_State *L, struct shs_incoming *incoming, enum shs_decoding decoding) {
  struct decoder decoder = {.L = L, .incoming = incoming, .functions = decoding != SHS_DECODE_DATA};
  lua_pushnil(L);
  decoder.repeated = lua_gettop(L);
  if (!begin(&decoder)) {
    lua_pop(L, 1);
    return decoder.status;
  }
  int below = lua_gettop(L), count = 0;
  if ((decoding == SHS_DECODE_JOB && !get_prefix(&decoder)) || !get_values(&decoder, &count)) {
    lua_settop(L, below);
    release_storages(&decoder);
    lua_settop(L, decoder.repeated - 1);
    return decoder.status;
  }
  for (; below >= decoder.repeated; below--)
    lua_remove(L, below);
  return count;
}

struct attempt {
  struct shs_incoming *incoming;
  enum shs_decoding decoding;
  int count;
};

static int try_to_decode(lua_State *L) {
  struct attempt *attempt = lua_touserdata(L, 1);
  attempt->count = decode(L, attempt->incoming, attempt->decoding);
  return attempt->count < 0 ? 0 : attempt->count;
}

/* Decodes a message whose decoding was interrupted before. If it runs out of Lua memory again it
 * may never fit, so it fails instead of being put back, where it would block all later messages. */
static int decode_again(lua_State *L, struct shs_incoming *incoming, enum shs_decoding decoding) {
  struct attempt attempt = {incoming, decoding, 0};
  for (int tries = 0; tries == 0 || (tries == 1 && shs_lua_collect_for(L, -ENOMEM)); tries++) {
    lua_pushcfunction(L, try_to_decode);
    lua_pushlightuserdata(L, &attempt);
    enum shs_call_status status = shs_lua_protect(L, 1, LUA_MULTRET);
    if (status == SHS_RETURNED)
      return attempt.count;
    if (!shs_lua_is_out_of_memory(L))
      shs_lua_rethrow(L, status);
    lua_pop(L, 1);
  }
  return shs_fail(ENOMEM, "not enough memory for the values of the message");
}

int shs_lua_decode(lua_State *L, struct shs_incoming *incoming, enum shs_decoding decoding) {
  bool was_interrupted = incoming->is_half_read;
  incoming->is_half_read = true;
  int count = was_interrupted ? decode_again(L, incoming, decoding) : decode(L, incoming, decoding);
  incoming->is_half_read = false;
  return count;
}

int shs_lua_decode_one(lua_State *L, struct shs_incoming *incoming, enum shs_decoding decoding) {
  int count = shs_lua_decode(L, incoming, decoding);
  if (count < 0 || count == 1)
    return count;
  lua_pop(L, count);
  return shs_message_damaged(count == 0 ? "it has no value" : "it has more than one value");
}
