/* Every module of the library, for hosts that ship no Lua files. scripts/embed writes the tables,
 * each of which ends in a NULL name. */
#ifndef SHS_LUA_EMBEDDED_H
#define SHS_LUA_EMBEDDED_H

#include <lauxlib.h>

struct shs_lua_source {
  const char *name;       /* "shstore.pool" */
  const char *chunk_name; /* "@lua/shstore/pool.lua" */
  const char *text;
};

extern const struct shs_lua_source shs_lua_sources[];
/* "shstore.native.storage" and the rest, with their openers. */
extern const luaL_Reg shs_lua_natives[];

#endif
