/* Makes every reference to LuaJIT weak, so that a program with no Lua can link the same library.
 * The build includes this ahead of each file of the binding. */
#ifndef SHS_LUA_WEAK_SYMBOLS_H
#define SHS_LUA_WEAK_SYMBOLS_H

#include <luaconf.h>

#undef LUA_API
#define LUA_API extern __attribute__((weak))

#endif
