/* What LuaJIT's global state says of the running code. Its API has no call for the hook flags, and
 * none for the running coroutine that a trace could make. */
#ifndef SHS_LUA_RUNNING_H
#define SHS_LUA_RUNNING_H

#include <lua.h>
#include <stdint.h>

/* Set while a hook or a finalizer runs. */
#define SHS_LUA_HOOK_ACTIVE 0x10

/* The byte that has the hook's mask and flags, or NULL if it is not where it is expected. */
uint8_t *shs_lua_find_hook_flags(lua_State *L);
/* The same for reading. If the byte was not found, this gives one that is always 0. */
const volatile uint8_t *shs_lua_hook_flags(lua_State *L);

#endif
