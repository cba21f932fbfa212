#include "lua/state.h"

/* Its address is the key of the table of slots in the registry. */
static char slots_key;

static void push_slots(lua_State *L) {
  lua_pushlightuserdata(L, &slots_key);
  lua_rawget(L, LUA_REGISTRYINDEX);
  if (lua_istable(L, -1))
    return;
  lua_pop(L, 1);
  lua_createtable(L, SHS_SLOT_END, 0);
  lua_pushlightuserdata(L, &slots_key);
  lua_pushvalue(L, -2);
  lua_rawset(L, LUA_REGISTRYINDEX);
}

void shs_lua_push_slot(lua_State *L, int slot) {
  push_slots(L);
  lua_rawgeti(L, -1, slot);
  lua_replace(L, -2);
}

void shs_lua_set_slot(lua_State *L, int slot) {
  push_slots(L);
  lua_insert(L, -2);
  lua_rawseti(L, -2, slot);
  lua_pop(L, 1);
}

void shs_lua_make_weak(lua_State *L, const char *mode) {
  lua_createtable(L, 0, 1);
  lua_pushstring(L, mode);
  lua_setfield(L, -2, "__mode");
  lua_setmetatable(L, -2);
}

void shs_lua_require(lua_State *L, const char *module) {
  lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
  lua_getfield(L, -1, module);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    lua_getglobal(L, "require");
    lua_pushstring(L, module);
    lua_call(L, 1, 1);
  }
  lua_replace(L, -2);
}

void shs_lua_push_ffi_field(lua_State *L, const char *name) {
  shs_lua_require(L, "ffi");
  lua_getfield(L, -1, name);
  lua_replace(L, -2);
}

void shs_lua_push_ffi(lua_State *L, const struct shs_ffi_function *functions) {
  lua_newtable(L);
  for (; functions->name != NULL; functions++) {
    shs_lua_push_ffi_field(L, "cast");
    lua_pushstring(L, functions->declaration);
    lua_pushlightuserdata(L, (void *)functions->address);
    lua_call(L, 2, 1);
    lua_setfield(L, -2, functions->name);
  }
}
