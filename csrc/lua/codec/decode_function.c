/* Reads Lua functions. Each is a new closure of a prototype that was loaded once. */
#include "lua/codec/decoder.h"

static const char *take_code(struct decoder *decoder, size_t *length) {
  struct shs_reader *body = &decoder->body;
  uint64_t place = shs_get_varint(body);
  if (place == 0)
    return shs_wire_take_text(body, length);
  if (place >= (uint64_t)(body->at - decoder->start))
    return NULL;
  struct shs_reader earlier = {decoder->start + place, body->at, false};
  return shs_wire_take_text(&earlier, length);
}

/* Code ends in a checksum, which serves as its hash. */
static struct shs_loaded *slot_for(struct shs_codec *codec, const char *bytes, size_t length) {
  uint32_t checksum;
  memcpy(&checksum, bytes + length - sizeof checksum, sizeof checksum);
  return &codec->loaded[(checksum ^ checksum >> 16) % SHS_CACHED_PROTOTYPES];
}

/* Pops a value into the registry, under a reference that is made once. */
static void keep(lua_State *L, int *reference) {
  if (*reference == 0)
    *reference = luaL_ref(L, LUA_REGISTRYINDEX);
  else
    lua_rawseti(L, LUA_REGISTRYINDEX, *reference);
}

static bool load(struct decoder *decoder, struct shs_loaded *loaded, const char *bytes,
                 size_t length) {
  lua_State *L = decoder->L;
  lua_pushlstring(L, bytes, length);
  push_hook(decoder, SHS_HOOK_LOAD);
  lua_pushvalue(L, -2);
  if (!call(decoder, 1, 2, ENOEXEC))
    return false;
  /* The slot is empty while it is half written, in case the registry cannot grow. */
  loaded->length = 0;
  loaded->has_closure = false;
  loaded->upvalue_count = (int)lua_tointeger(L, -1);
  lua_pop(L, 1);
  keep(L, &loaded->maker);
  loaded->bytes = lua_tostring(L, -1);
  keep(L, &loaded->string);
  loaded->length = length;
  return true;
}

static bool holds(const struct shs_loaded *loaded, const char *bytes, size_t length) {
  return loaded->length == length && memcmp(loaded->bytes, bytes, length) == 0;
}

/* Pushes the kept closure, unless the last job to run it gave it another environment. */
static bool reuse_closure(lua_State *L, const struct shs_loaded *loaded) {
  if (!loaded->has_closure)
    return false;
  lua_rawgeti(L, LUA_REGISTRYINDEX, loaded->closure);
  lua_getfenv(L, -1);
  bool is_unchanged = lua_rawequal(L, -1, LUA_GLOBALSINDEX);
  lua_pop(L, is_unchanged ? 1 : 2);
  return is_unchanged;
}

/* Pushes a closure whose upvalues are still to be set. */
static bool get_closure(struct decoder *decoder, bool is_reusable, int *upvalue_count) {
  lua_State *L = decoder->L;
  size_t length;
  const char *bytes = take_code(decoder, &length);
  if (bytes == NULL || length < sizeof(uint32_t))
    return damaged(decoder, "a function is cut short");
  struct shs_loaded *loaded = slot_for(codec_of(decoder), bytes, length);
  if (!holds(loaded, bytes, length) && !load(decoder, loaded, bytes, length))
    return false;
  *upvalue_count = loaded->upvalue_count;
  is_reusable = is_reusable && *upvalue_count == 0;
  if (is_reusable && reuse_closure(L, loaded))
    return true;
  lua_rawgeti(L, LUA_REGISTRYINDEX, loaded->maker);
  lua_call(L, 0, 1);
  /* A finalizer may have decoded other code into the slot during that call. */
  if (is_reusable && holds(loaded, bytes, length)) {
    lua_pushvalue(L, -1);
    keep(L, &loaded->closure);
    loaded->has_closure = true;
  }
  return true;
}

/* A cell is a closure with one upvalue, which decoded closures join. code.new_cell in
 * lua/shstore/serializer/code.lua says why every upvalue that can change needs one. */
static bool get_cell(struct decoder *decoder, const uint8_t *tag) {
  if (*tag == SHS_TAG_REPEAT)
    return get_repeat(decoder, true);
  push_hook(decoder, SHS_HOOK_NEW_CELL);
  lua_call(decoder->L, 0, 1);
  remember(decoder, tag);
  return true;
}

/* Sets an upvalue of the function on top of the stack. */
static bool get_upvalue(struct decoder *decoder, int number) {
  lua_State *L = decoder->L;
  const uint8_t *tag = shs_take(&decoder->body, 1);
  if (tag == NULL || (*tag != SHS_TAG_REPEAT && !is_upvalue(*tag)))
    return damaged(decoder, "an upvalue is missing");
  if (*tag != SHS_TAG_CONSTANT) {
    if (!get_cell(decoder, tag))
      return false;
    lua_upvaluejoin(L, -2, number, -1, 1);
    lua_pop(L, 1);
  }
  if (*tag == SHS_TAG_REPEAT)
    return true;
  if (!shs_decode_value(decoder))
    return false;
  lua_setupvalue(L, -2, number);
  return true;
}

bool shs_decode_function(struct decoder *decoder, const uint8_t *tag, bool is_reusable) {
  int upvalue_count;
  if (!allow_code(decoder, "a function") || !get_closure(decoder, is_reusable, &upvalue_count))
    return false;
  remember(decoder, tag);
  if (upvalue_count == 0)
    return true;
  if (!descend(decoder))
    return false;
  for (int number = 1; number <= upvalue_count; number++)
    if (!get_upvalue(decoder, number))
      return false;
  decoder->depth--;
  return true;
}
