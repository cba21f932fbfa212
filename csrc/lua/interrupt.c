#include "lua/interrupt.h"

/* Hooks run only in the interpreter, so the chunk is a new one, which cannot have been compiled. */
bool shs_lua_try_hook(lua_State *L) {
  return !shs_lua_has_hook(L) ||
         (luaL_loadbuffer(L, "", 0, "=shstore") == 0 && lua_pcall(L, 0, 0, 0) == 0);
}

void shs_lua_run_hook(lua_State *L) {
  if (!shs_lua_try_hook(L))
    lua_error(L);
}
