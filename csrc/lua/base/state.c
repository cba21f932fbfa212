#include "lua/base/state.h"

/* Its address is the key of the state in the registry. */
static char state_key;

static struct shs_lua_state *find_state(lua_State *L) {
  lua_pushlightuserdata(L, &state_key);
  lua_rawget(L, LUA_REGISTRYINDEX);
  struct shs_lua_state *state = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return state;
}

/* Each OS thread caches the state that it last used, by the address of its registry. A later Lua
 * state may reuse that address, so closing any state invalidates every cache. */
static _Atomic uint64_t states_closed;
static _Thread_local struct recent {
  const void *registry;
  uint64_t states_closed;
  struct shs_lua_state *state;
} recent;

static int close_state(lua_State *L) {
  ((struct shs_lua_state *)lua_touserdata(L, 1))->is_closing = true;
  atomic_fetch_add(&states_closed, 1);
  return 0;
}

static struct shs_lua_state *new_state(lua_State *L) {
  lua_pushlightuserdata(L, &state_key);
  struct shs_lua_state *state = lua_newuserdata(L, sizeof *state);
  *state = (struct shs_lua_state){0};
  for (int slot = 0; slot < SHS_SLOT_END; slot++)
    state->slots[slot] = LUA_REFNIL;
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, close_state);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  if (find_state(L) == NULL) /* a finalizer may have made one meanwhile */
    lua_rawset(L, LUA_REGISTRYINDEX);
  else
    lua_pop(L, 2);
  return find_state(L);
}

struct shs_lua_state *shs_lua_state(lua_State *L) {
  const void *registry = lua_topointer(L, LUA_REGISTRYINDEX);
  uint64_t closed = atomic_load_explicit(&states_closed, memory_order_acquire);
  if (recent.registry == registry && recent.states_closed == closed)
    return recent.state;
  struct shs_lua_state *state = find_state(L);
  if (state == NULL)
    state = new_state(L);
  if (!state->is_closing)
    recent = (struct recent){registry, closed, state};
  return state;
}

void shs_lua_push_slot(lua_State *L, int slot) {
  shs_lua_push_slot_of(L, shs_lua_state(L), slot);
}

void shs_lua_set_slot(lua_State *L, int slot) {
  SHS_ASSERT(slot >= 0 && slot < SHS_SLOT_END && lua_gettop(L) > 0);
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
