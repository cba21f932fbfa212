/* The caller's state is only read here, in ways that allocate nothing, since an error in it would
 * unwind through the new one's protected call. */
#include "lua/pool/fresh.h"

#include <lualib.h>

#include "core/base/error.h"
#include "shstore_lua.h"

/* The host's function and its context are kept in the registry, under these addresses. */
static char prepare_key, context_key;

void shstore_lua_on_fresh_worker(lua_State *L, int (*prepare)(lua_State *L), void *context) {
  luaL_checkstack(L, 2, NULL);
  lua_pushlightuserdata(L, &context_key);
  lua_pushlightuserdata(L, context);
  lua_rawset(L, LUA_REGISTRYINDEX);
  lua_pushlightuserdata(L, &prepare_key);
  if (prepare != NULL)
    lua_pushcfunction(L, prepare);
  else
    lua_pushnil(L);
  lua_rawset(L, LUA_REGISTRYINDEX);
}

static void push_hook(lua_State *L) {
  lua_pushlightuserdata(L, &prepare_key);
  lua_rawget(L, LUA_REGISTRYINDEX);
  lua_pushlightuserdata(L, &context_key);
  lua_rawget(L, LUA_REGISTRYINDEX);
}

void shs_lua_prepare_fresh(lua_State *L) {
  push_hook(L);
  if (lua_isnil(L, -2))
    lua_pop(L, 2);
  else
    lua_call(L, 1, 0);
}

/* Moves the value on top of `from` to `to`, if it means the same in any state. */
static bool move_plain_value(lua_State *from, lua_State *to) {
  int top = lua_gettop(to), type = lua_type(from, -1);
  if (type == LUA_TNIL)
    lua_pushnil(to);
  else if (type == LUA_TBOOLEAN)
    lua_pushboolean(to, lua_toboolean(from, -1));
  else if (type == LUA_TNUMBER)
    lua_pushnumber(to, lua_tonumber(from, -1));
  else if (type == LUA_TLIGHTUSERDATA)
    lua_pushlightuserdata(to, lua_touserdata(from, -1));
  else if (type == LUA_TSTRING)
    lua_pushlstring(to, lua_tostring(from, -1), lua_objlen(from, -1));
  lua_pop(from, 1);
  return lua_gettop(to) > top;
}

/* Pushes a copy of the value on top of `from`, if that is a C function with only plain upvalues. */
static bool copy_c_function(lua_State *from, lua_State *to) {
  lua_CFunction function = lua_tocfunction(from, -1);
  if (function == NULL)
    return false;
  int count = 0;
  for (; lua_getupvalue(from, -1, count + 1) != NULL; count++) {
    luaL_checkstack(to, 2, NULL);
    if (!move_plain_value(from, to)) {
      lua_pop(to, count);
      return false;
    }
  }
  lua_pushcclosure(to, function, count);
  return true;
}

/* Both copy from the table at `index` of `from` into the one on top of `to`. */
static void copy_preload(lua_State *from, int index, lua_State *to) {
  for (lua_pushnil(from); lua_next(from, index); lua_pop(from, 1)) {
    if (lua_type(from, -2) != LUA_TSTRING)
      continue;
    lua_getfield(to, -1, lua_tostring(from, -2));
    bool is_new = lua_isnil(to, -1);
    lua_pop(to, 1);
    if (is_new && copy_c_function(from, to))
      lua_setfield(to, -2, lua_tostring(from, -2));
  }
}

static bool has_searcher(lua_State *L, lua_CFunction searcher) {
  bool found = false;
  for (int i = (int)lua_objlen(L, -1); i > 0 && !found; i--) {
    lua_rawgeti(L, -1, i);
    found = lua_tocfunction(L, -1) == searcher;
    lua_pop(L, 1);
  }
  return found;
}

/* Puts the value on top into the list below it, moving later entries up. */
static void insert_at(lua_State *L, int place) {
  for (int i = (int)lua_objlen(L, -2); i >= place; i--) {
    lua_rawgeti(L, -2, i);
    lua_rawseti(L, -3, i + 1);
  }
  lua_rawseti(L, -2, place);
}

/* A host's own searchers find the modules in its archives. They keep their order. */
static void copy_searchers(lua_State *from, int index, lua_State *to) {
  for (int i = 1, place = 1; i <= (int)lua_objlen(from, index); i++, lua_pop(from, 1)) {
    lua_rawgeti(from, index, i);
    if (has_searcher(to, lua_tocfunction(from, -1)))
      place += place <= (int)lua_objlen(to, -1);
    else if (copy_c_function(from, to))
      insert_at(to, place++);
  }
}

/* On top of the caller's stack, in this order. */
enum { PRELOAD, SEARCHERS, PREPARE, CONTEXT, INHERITED_COUNT };

struct source {
  lua_State *L;
  int first;
};

static int furnish(lua_State *fresh) {
  const struct source *source = lua_touserdata(fresh, 1);
  lua_State *L = source->L;
  luaL_openlibs(fresh);
  shstore_lua_preload(fresh);
  shstore_lua_on_fresh_worker(fresh, lua_tocfunction(L, source->first + PREPARE),
                              lua_touserdata(L, source->first + CONTEXT));
  lua_getfield(fresh, LUA_REGISTRYINDEX, "_PRELOAD");
  copy_preload(L, source->first + PRELOAD, fresh);
  lua_getglobal(fresh, "package");
  lua_getfield(fresh, -1, "loaders");
  copy_searchers(L, source->first + SEARCHERS, fresh);
  return 0;
}

static void push_inherited(lua_State *L) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  luaL_findtable(L, LUA_REGISTRYINDEX, "_PRELOAD", 0);
  if (luaL_findtable(L, LUA_REGISTRYINDEX, "_LOADED.package.loaders", 0) != NULL)
    lua_newtable(L);
  push_hook(L);
}

int shs_lua_open_fresh(lua_State *L, const char *script, lua_State **fresh) {
  /* A weak reference does not make the linker take these from a static LuaJIT. */
  lua_State *(*new_state)(void) = luaL_newstate;
  void (*open_libraries)(lua_State *) = luaL_openlibs;
  if (new_state == NULL || open_libraries == NULL)
    return shs_fail(ENOSYS, "start = \"fresh\" needs luaL_newstate and luaL_openlibs in the host");
  push_inherited(L);
  struct source source = {L, lua_gettop(L) - INHERITED_COUNT + 1};
  int status = 0;
  if ((*fresh = luaL_newstate()) == NULL) {
    status = shs_fail_system(-ENOMEM, "out of memory: cannot make a Lua state for the workers");
  } else if (lua_cpcall(*fresh, furnish, &source) != 0 ||
             luaL_loadbuffer(*fresh, script, strlen(script), "=shstore") != 0 ||
             lua_pcall(*fresh, 0, 1, 0) != 0) {
    status = shs_fail(EINVAL, "cannot make a Lua state for the workers: %s",
                      lua_isstring(*fresh, -1) ? lua_tostring(*fresh, -1) : "it raised");
    lua_close(*fresh);
  }
  lua_settop(L, source.first - 1);
  return status;
}
