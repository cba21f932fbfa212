/* The Lua module "spec.support.allocator", which makes one of a call's allocations fail. */
#include <lauxlib.h>
#include <lua.h>

struct trap {
  lua_Alloc allocate;
  void *context;
  lua_Integer left;
};

static void *allocate(void *context, void *block, size_t old_bytes, size_t bytes) {
  struct trap *trap = context;
  if (bytes > old_bytes && --trap->left == 0)
    return NULL;
  return trap->allocate(trap->context, block, old_bytes, bytes);
}

/* fail_nth(nth, fn, ...): whether there were that many allocations, then what pcall gives. */
static int fail_nth(lua_State *L) {
  /* A process that is forked meanwhile keeps the allocator, and may leave this stack. */
  static struct trap trap;
  trap.left = luaL_checkinteger(L, 1);
  trap.allocate = lua_getallocf(L, &trap.context);
  lua_setallocf(L, allocate, &trap);
  int status = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 0);
  lua_setallocf(L, trap.allocate, trap.context);
  lua_pushboolean(L, status == 0);
  lua_replace(L, 1);
  lua_pushboolean(L, trap.left <= 0);
  lua_insert(L, 1);
  return lua_gettop(L);
}

__attribute__((visibility("default"))) int luaopen_spec_support_allocator(lua_State *L) {
  lua_pushcfunction(L, fail_nth);
  return 1;
}
