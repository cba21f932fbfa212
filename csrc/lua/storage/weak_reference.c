/* s:weak(). The userdata is a shs_storage whose reference to its memory is a weak one. */
#include "lua/base/state.h"

#define METATABLE "shstore weak reference"
/* Where the holder of a wrapped memory's owner (see object.c) keeps its sentinel. */
#define SENTINEL_INDEX 2

struct weak_reference {
  struct shs_storage view;
  bool has_sentinel;
};

static struct weak_reference *check_self(lua_State *L) {
  struct weak_reference *self = luaL_testudata(L, 1, METATABLE);
  if (self == NULL)
    shs_lua_refuse(L, 1, "self", "a weak reference");
  return self;
}

static struct weak_reference *check_live_self(lua_State *L) {
  struct weak_reference *self = check_self(L);
  if (self->view.memory == NULL)
    shs_lua_raise(L, "self is a released weak reference");
  return self;
}

/* The owner of wrapped memory becomes garbage as soon as the collector finds its storages dead,
 * which is some time before their finalizers drop the count. So the weak reference on top also
 * watches a sentinel: a userdata that dies with the storages, and leaves weak tables at that first
 * moment. */
static bool watch_owner(lua_State *L, struct shs_memory *memory) {
  int reference = lua_gettop(L);
  shs_lua_push_slot(L, SHS_SLOT_OWNERS);
  if (lua_istable(L, -1)) {
    lua_pushlightuserdata(L, memory);
    lua_rawget(L, -2);
  }
  bool has_owner = lua_istable(L, -1);
  if (has_owner) {
    int holder = lua_gettop(L);
    if (lua_objlen(L, holder) < SENTINEL_INDEX) {
      lua_newuserdata(L, 0);
      lua_rawseti(L, holder, SENTINEL_INDEX);
    }
    lua_createtable(L, 1, 0);
    lua_getmetatable(L, holder - 1);
    lua_setmetatable(L, -2);
    lua_rawgeti(L, holder, SENTINEL_INDEX);
    lua_rawseti(L, -2, 1);
    lua_setfenv(L, reference);
  }
  lua_settop(L, reference);
  return has_owner;
}

static bool has_expired(lua_State *L, const struct weak_reference *self) {
  if (self->view.memory->strong == 0)
    return true;
  if (!self->has_sentinel)
    return false;
  lua_getfenv(L, 1);
  lua_rawgeti(L, -1, 1);
  return lua_isnil(L, -1);
}

static int make_weak(lua_State *L) {
  lua_settop(L, 1);
  struct weak_reference *reference = lua_newuserdata(L, sizeof *reference);
  *reference = (struct weak_reference){.view = *shs_lua_check_storage(L, 1, "self")};
  struct shs_memory *memory = reference->view.memory;
  shs_memory_retain_weak(memory);
  luaL_getmetatable(L, METATABLE);
  lua_setmetatable(L, -2);
  reference->has_sentinel = memory->kind->method == SHS_WRAPPED && watch_owner(L, memory);
  return 1;
}

static int lock(lua_State *L) {
  check_self(L);
  struct shs_storage *storage = shs_lua_push_object(L);
  int top = lua_gettop(L);
  const struct weak_reference *self = check_live_self(L);
  if (has_expired(L, self) || !shs_memory_try_retain(self->view.memory)) {
    lua_pushnil(L);
    return 1;
  }
  *storage = self->view;
  lua_settop(L, top);
  shs_lua_seal_object(L);
  return 1;
}

static int expired(lua_State *L) {
  lua_pushboolean(L, has_expired(L, check_live_self(L)));
  return 1;
}

static int release(lua_State *L) {
  struct weak_reference *self = check_self(L);
  if (self->view.memory != NULL)
    shs_memory_release_weak(self->view.memory);
  self->view.memory = NULL;
  return 0;
}

static int describe(lua_State *L) {
  const struct weak_reference *self = check_self(L);
  const char *state = "released";
  if (self->view.memory != NULL)
    state = has_expired(L, self) ? "expired" : "live";
  lua_pushfstring(L, METATABLE " (%s)", state);
  return 1;
}

/* The module is the method that makes one. */
SHS_LUA_MODULE(weak) {
  static const luaL_Reg metamethods[] = {{"__gc", release}, {"__tostring", describe}, {NULL, NULL}};
  static const luaL_Reg methods[] = {
      {"lock", lock}, {"expired", expired}, {"release", release}, {NULL, NULL}};
  luaL_newmetatable(L, METATABLE);
  luaL_register(L, NULL, metamethods);
  lua_newtable(L);
  luaL_register(L, NULL, methods);
  lua_setfield(L, -2, "__index");
  lua_pushcfunction(L, make_weak);
  return 1;
}
