/* How a call that waits lets Ctrl-C through. */
#ifndef SHS_LUA_INTERRUPT_H
#define SHS_LUA_INTERRUPT_H

#include "lua/binding.h"

/* A signal handler reaches Lua by setting a debug hook, as luajit's does for Ctrl-C. */
static inline bool shs_lua_has_hook(lua_State *L) {
  return lua_gethookmask(L) != 0;
}
/* Lets such a hook run. It may raise, or do anything else, such as release the caller's objects. */
void shs_lua_run_hook(lua_State *L);
/* The same, but it returns false with the error on the stack. */
bool shs_lua_try_hook(lua_State *L);

#endif
