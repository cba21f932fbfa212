/* Reads Lua functions. Each is a new closure of a prototype that was loaded once. */
#include "lua/codec/decoder.h"

/* The fields of what the `load` hook gives. */
enum { CODE_MAKER = 1, CODE_UPVALUE_COUNT, CODE_REUSABLE };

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
  return *tag == SHS_TAG_REPEAT ||
         (shs_decode_value(decoder) && lua_setupvalue(L, function, number));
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

bool shs_decode_function(struct decoder *decoder, const uint8_t *tag, bool is_reusable) {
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
