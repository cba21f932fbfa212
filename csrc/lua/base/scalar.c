/* Numbers and 64-bit integer cdata. LuaJIT has no C interface for cdata, so the ffi module makes
 * and recognises them, and lua_topointer reaches their bytes. */
#include "lua/base/state.h"

/* ffi.istype is also true of a reference to an integer, which `+ 0` turns into a value, and of the
 * ctype itself, which only tostring can tell apart. */
static const char cdata_source[] =
    "local istype, typeof = ...\n"
    "local int64, uint64, tostring = typeof('int64_t'), typeof('uint64_t'), tostring\n"
    "return function(value)\n"
    "  local signed = istype(int64, value)\n"
    "  if not signed and not istype(uint64, value) then return nil end\n"
    "  return tostring(value):sub(1, 5) ~= 'ctype' and value + 0, signed\n"
    "end, int64, uint64";

static void push_cdata_slot(lua_State *L, int slot) {
  shs_lua_push_slot(L, slot);
  if (!lua_isnil(L, -1))
    return;
  lua_pop(L, 1);
  if (luaL_loadbuffer(L, cdata_source, sizeof cdata_source - 1, "=shstore") != 0)
    lua_error(L);
  shs_lua_push_ffi_field(L, "istype");
  shs_lua_push_ffi_field(L, "typeof");
  lua_call(L, 2, 3);
  shs_lua_set_slot(L, SHS_SLOT_UINT64);
  shs_lua_set_slot(L, SHS_SLOT_INT64);
  shs_lua_set_slot(L, SHS_SLOT_UNBOX);
  shs_lua_push_slot(L, slot);
}

static bool test_cdata(lua_State *L, int index, struct shs_scalar *scalar) {
  push_cdata_slot(L, SHS_SLOT_UNBOX);
  lua_pushvalue(L, index);
  lua_call(L, 1, 2);
  bool is_integer = lua_toboolean(L, -2);
  if (is_integer) {
    scalar->type = lua_toboolean(L, -1) ? SHS_INT64 : SHS_UINT64;
    memcpy(&scalar->as, lua_topointer(L, -2), sizeof scalar->as);
  }
  lua_pop(L, 2);
  return is_integer;
}

bool shs_lua_test_scalar(lua_State *L, int index, struct shs_scalar *scalar) {
  int type = lua_type(L, index);
  if (type != LUA_TNUMBER)
    return type == SHS_LUA_TCDATA && test_cdata(L, shs_lua_absolute(L, index), scalar);
  *scalar = (struct shs_scalar){SHS_FLOAT64, {.float64 = lua_tonumber(L, index)}};
  return true;
}

static bool is_exact(struct shs_scalar integer) {
  if (integer.type == SHS_UINT64)
    return integer.as.uint64 < SHS_MAX_EXACT;
  return integer.as.int64 > -SHS_MAX_EXACT && integer.as.int64 < SHS_MAX_EXACT;
}

void shs_lua_unbox(lua_State *L, int index) {
  struct shs_scalar scalar;
  if (lua_type(L, index) == SHS_LUA_TCDATA && test_cdata(L, index, &scalar) && is_exact(scalar)) {
    lua_pushnumber(L, (double)scalar.as.int64);
    lua_replace(L, index);
  }
}

void shs_lua_push_cdata(lua_State *L, struct shs_scalar integer) {
  push_cdata_slot(L, integer.type == SHS_INT64 ? SHS_SLOT_INT64 : SHS_SLOT_UINT64);
  lua_call(L, 0, 1);
  memcpy((void *)lua_topointer(L, -1), &integer.as, sizeof integer.as);
}

void shs_lua_push_scalar(lua_State *L, struct shs_scalar scalar) {
  if (scalar.type == SHS_FLOAT64) {
    lua_pushnumber(L, scalar.as.float64);
  } else if (is_exact(scalar)) {
    lua_pushnumber(L, (double)scalar.as.int64);
  } else {
    shs_lua_push_cdata(L, scalar);
  }
}
