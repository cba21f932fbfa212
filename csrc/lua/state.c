#include "lua/state.h"

/* Its address is the key of the state in the registry. */
static char state_key;

static struct shs_lua_state *find_state(lua_State *L) {
  lua_pushlightuserdata(L, &state_key);
  lua_rawget(L, LUA_REGISTRYINDEX);
  struct shs_lua_state *state = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return state;
}

struct shs_lua_state *shs_lua_state(lua_State *L) {
  struct shs_lua_state *state = find_state(L);
  if (state != NULL)
    return state;
  lua_pushlightuserdata(L, &state_key);
  state = lua_newuserdata(L, sizeof *state);
  *state = (struct shs_lua_state){0};
  for (int slot = 0; slot < SHS_SLOT_END; slot++)
    state->slots[slot] = LUA_REFNIL;
  if (find_state(L) == NULL) /* or else a finalizer was quicker */
    lua_rawset(L, LUA_REGISTRYINDEX);
  else
    lua_pop(L, 2);
  return find_state(L);
}

void shs_lua_push_slot(lua_State *L, int slot) {
  shs_lua_push_slot_of(L, shs_lua_state(L), slot);
}

void shs_lua_set_slot(lua_State *L, int slot) {
  int *reference = &shs_lua_state(L)->slots[slot], former = *reference;
  if (former != LUA_REFNIL && !lua_isnil(L, -1)) {
    lua_rawseti(L, LUA_REGISTRYINDEX, former);
    return;
  }
  *reference = luaL_ref(L, LUA_REGISTRYINDEX);
  luaL_unref(L, LUA_REGISTRYINDEX, former);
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
