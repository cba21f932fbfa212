/* What `require "shstore"` runs when it finds the library and none of its Lua files. */
#include <luajit.h>

#include "lua/binding.h"
#include "shstore_lua.h"

__attribute__((visibility("default"))) int luaopen_shstore(lua_State *L) {
  /* References to LuaJIT are weak, so under another Lua the missing ones are null. */
  int (*volatile only_in_luajit)(lua_State *, int, int) = luaJIT_setmode;
  if (only_in_luajit == NULL) {
    lua_pushliteral(L, "shstore needs LuaJIT 2.1. Run the program with luajit.");
    return lua_error(L);
  }
  shstore_lua_preload(L);
  lua_getfield(L, LUA_REGISTRYINDEX, "_PRELOAD");
  lua_getfield(L, -1, "shstore");
  lua_call(L, 0, 1);
  return 1;
}
