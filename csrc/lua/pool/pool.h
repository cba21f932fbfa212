/* What the files of the pool's binding share. */
#ifndef SHS_LUA_POOL_H
#define SHS_LUA_POOL_H

#include "ipc/pool.h"
#include "lua/codec.h"
#include "os/system.h"

/* The pool of the handle at index 1. */
static inline struct shs_pool *shs_lua_check_pool(lua_State *L) {
  struct shs_pool *pool = *(struct shs_pool **)lua_touserdata(L, 1);
  if (pool == NULL)
    shs_lua_raise(L, "the pool is closed");
  if (shs_pool_is_inherited(pool))
    shs_lua_raise(L, "the pool belongs to the process that made it, and this one was forked later");
  return pool;
}

/* From a positive number of seconds at `index`, or 0 for nil. */
static inline int64_t shs_lua_time_limit(lua_State *L, int index) {
  lua_Number seconds = lua_tonumber(L, index);
  if (seconds == 0)
    return 0;
  return seconds < 1e9 ? (int64_t)(seconds * SHS_SECOND) + 1 : SHS_FOREVER;
}

/* From a number at `index`. Nil is the normal one. */
static inline enum shs_priority shs_lua_priority(lua_State *L, int index) {
  return (enum shs_priority)luaL_optinteger(L, index, SHS_NORMAL);
}

/* Encodes a function and its arguments, as shs_lua_encode does. `prefix` may be NULL. */
const struct shs_outgoing *shs_lua_encode_job(lua_State *L, int first, int count,
                                              const char *first_name, struct shs_prefix *prefix);

extern const luaL_Reg shs_lua_future_functions[];
/* Adds functions to the module on top, with the upvalues that settling a future needs.
 * shs_lua_collect and shs_lua_settle may be called only from such a function. */
void shs_lua_register_for_futures(lua_State *L, const luaL_Reg *functions);
/* Settles the futures of the finished jobs, and returns how many. */
int shs_lua_collect(lua_State *L);
/* Settles the future on top of the stack. The result stays the caller's. */
void shs_lua_settle(lua_State *L, struct shs_result *result);
/* parallel_for(handle, n, priority or nil, timeout or nil, whether the caller joins, fn, ...):
 * nothing, or the fields of a future for the first range that failed. */
int shs_lua_parallel_for(lua_State *L);

/* In a worker, has the other workers collect their garbage. Returns whether this is one. */
bool shs_lua_reclaim_as_worker(void);

/* Runs init and then jobs, until the worker is to end. The stack holds only the module
 * "shstore.pool.worker". */
void shs_lua_serve(lua_State *L, struct shs_worker *worker);

#endif
