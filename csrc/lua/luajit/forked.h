/* Lets a forked worker leave whatever its Lua state was doing at the fork. */
#ifndef SHS_LUA_FORKED_H
#define SHS_LUA_FORKED_H

#include "lua/binding.h"

/* Remembers the state's main thread, if `L` is that. Lua 5.1 has no other way to find it. */
void shs_lua_note_main_thread(lua_State *L);
/* For a process that never returns to the code that is running in `L`, be that a coroutine, a
 * message handler, a hook or a finalizer. Gives a thread on which code runs as it would at the top
 * level, with the globals of `L` and the value that was on top there. */
lua_State *shs_lua_abandon_context(lua_State *L);

#endif
