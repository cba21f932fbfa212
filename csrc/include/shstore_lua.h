/* shstore for hosts that embed LuaJIT: passing storages and other objects to scripts and back, with
 * no copies. A host that links the library and a script that requires it share one core.
 *
 *   lua_State *L = luaL_newstate();
 *   luaL_openlibs(L);
 *   shstore_lua_preload(L);
 *   shstore_lua_push_storage(L, particles);
 *   lua_setglobal(L, "particles");
 *
 * These functions follow Lua's rules rather than those of shstore.h: one thread uses a state at a
 * time, and a failure raises a Lua error. Any number of states may be open, on any threads, and may
 * hold the same storage. Closing a state lets go of what it holds, and of nothing else.
 */
#ifndef SHSTORE_LUA_H
#define SHSTORE_LUA_H

#include "shstore.h"

#ifdef __cplusplus
extern "C" {
#endif

struct lua_State;

/* Puts every module of shstore in package.preload, so that `require "shstore"` needs no file. It
 * loads none of them. Call it after luaL_openlibs. */
SHSTORE_API void shstore_lua_preload(struct lua_State *L);

/* Has each worker of this state's pools with start = "fresh" call `prepare` on its new state,
 * before `init`, as lua_cpcall would: `context` is a light userdata at index 1. That is where the
 * host registers its own bindings. If it raises, the worker does not start, and the pool gives the
 * error. A later call replaces the function, and NULL removes it.
 *
 * Such a worker is a fork, so `context` and the host's other data are there as they were when the
 * pool was made. So are the storages and channels that C code owned then, which the pool holds
 * until it ends. Those that only Lua states held are not. */
SHSTORE_API void shstore_lua_on_fresh_worker(struct lua_State *L,
                                             int (*prepare)(struct lua_State *L), void *context);

/* Pushes a value with a reference of its own, so the caller may release its one. If the state has
 * not required "shstore" yet, this does. */
SHSTORE_API void shstore_lua_push_storage(struct lua_State *L, const shstore_storage *storage);
SHSTORE_API void shstore_lua_push_channel(struct lua_State *L, const shstore_channel *channel);
SHSTORE_API void shstore_lua_push_topic(struct lua_State *L, const shstore_topic *topic);
SHSTORE_API void shstore_lua_push_dict(struct lua_State *L, const shstore_dict *dict);
SHSTORE_API void shstore_lua_push_mutex(struct lua_State *L, const shstore_mutex *mutex);

/* Each borrows the value at `index`, or raises unless it is a live one of that kind.
 *
 * A borrowed pointer is not released. It is valid while the value stays on the stack and no script
 * runs. To keep the object for longer, even after lua_close, use the pointer that its retain
 * function returns: that is a new one, or NULL if memory is out. The owner that a script gave to
 * shstore.wrap is kept alive by Lua values only. */
SHSTORE_API shstore_storage *shstore_lua_check_storage(struct lua_State *L, int index);
SHSTORE_API shstore_channel *shstore_lua_check_channel(struct lua_State *L, int index);
SHSTORE_API shstore_topic *shstore_lua_check_topic(struct lua_State *L, int index);
SHSTORE_API shstore_dict *shstore_lua_check_dict(struct lua_State *L, int index);
SHSTORE_API shstore_mutex *shstore_lua_check_mutex(struct lua_State *L, int index);
/* The same, but these give NULL instead of raising. */
SHSTORE_API shstore_storage *shstore_lua_test_storage(struct lua_State *L, int index);
SHSTORE_API shstore_channel *shstore_lua_test_channel(struct lua_State *L, int index);
SHSTORE_API shstore_topic *shstore_lua_test_topic(struct lua_State *L, int index);
SHSTORE_API shstore_dict *shstore_lua_test_dict(struct lua_State *L, int index);
SHSTORE_API shstore_mutex *shstore_lua_test_mutex(struct lua_State *L, int index);

#ifdef __cplusplus
}
#endif

#endif
