/* What the bindings of channels, topics, locks and the like have in common. */
#ifndef SHS_LUA_CONTENT_H
#define SHS_LUA_CONTENT_H

#include "lua/binding.h"

/* Defines the content's objects, with `methods` and those that all of them have, and pushes their
 * metatable. Entries that start with two underscores are metamethods. */
void shs_lua_define_class(lua_State *L, enum shs_content content, const luaL_Reg *methods);

/* Reads the options shared, name and persist, from an absent table or one that stays on
 * the stack. */
void shs_lua_check_content_placement(lua_State *L, int index, struct shs_placement *placement);

typedef int shs_content_maker(const struct shs_placement *placement, struct shs_storage *object,
                              void *context);
/* Finishes a constructor: calls `make`, pushes the new object or else the failure for a name that
 * is taken, and returns the number of results. */
int shs_lua_make_content(lua_State *L, const struct shs_placement *placement,
                         shs_content_maker *make, void *context);

/* The method `fd` of channels and topics. */
int shs_lua_content_fd(lua_State *L);

/* As shs_lua_failure, but running out of memory raises, as it does everywhere in Lua. */
int shs_lua_fail_or_raise(lua_State *L, int status);

#endif
