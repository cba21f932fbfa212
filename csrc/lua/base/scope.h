/* Scopes release storages at a known moment, with no help from the collector. Each coroutine has a
 * stack of open ones, and a scope is named by its depth there. An object joins the innermost when
 * it is pushed. These functions need 8 free slots on the Lua stack, and run no Lua code.
 * Inside a finalizer or a hook, though, a release can run finalizers and run out of memory. */
#ifndef SHS_LUA_SCOPE_H
#define SHS_LUA_SCOPE_H

#include "lua/binding.h"

/* Gives the new scope's depth. It may run finalizers, and raise before it has opened one. */
int shs_lua_open_scope(lua_State *L);
/* Releases the members of that scope and of any deeper one. It is repeatable, and never raises. */
void shs_lua_close_scope(lua_State *L, int depth);
/* The same, but pushes that scope's own members as a list instead, or nil if it has none. */
void shs_lua_take_scope(lua_State *L, int depth);

/* Both take such a list, which they empty, or one storage, and ignore any other value. */
/* Hands it to the running coroutine's innermost scope, if there is one. It may run finalizers. */
void shs_lua_adopt(lua_State *L, int index);
/* Releases it as a scope would. It never raises. */
void shs_lua_release_members(lua_State *L, int index);

/* Drops every coroutine's open scopes and releases nothing, for a forked worker. */
void shs_lua_forget_scopes(lua_State *L);

#endif
