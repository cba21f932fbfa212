/* The Lua states of workers that start fresh. */
#ifndef SHS_LUA_FRESH_H
#define SHS_LUA_FRESH_H

#include "lua/binding.h"

/* Makes a state with the standard libraries, shstore's modules, and whatever C functions `L` has in
 * package.preload and package.loaders. It runs `script` there, and leaves its result on top. */
int shs_lua_open_fresh(lua_State *L, const char *script, lua_State **fresh);
/* Calls what the host gave to shstore_lua_on_fresh_worker, if anything. It may raise. */
void shs_lua_prepare_fresh(lua_State *L);

#endif
