/* What the files of the pool's binding share. */
#ifndef SHS_LUA_POOL_H
#define SHS_LUA_POOL_H

#include "ipc/pool.h"
#include "lua/codec.h"

/* The pool of the handle at index 1. */
static inline struct shs_pool *shs_lua_check_pool(lua_State *L) {
  struct shs_pool *pool = *(struct shs_pool **)lua_touserdata(L, 1);
  if (pool == NULL)
    shs_lua_raise(L, "the pool is closed");
  if (shs_pool_is_inherited(pool))
    shs_lua_raise(L, "the pool belongs to the process that made it, and this one was forked later");
  return pool;
}

/* Encodes a function and its arguments. The message lasts as a shs_encoded does. */
struct shs_pool_message shs_lua_encode_job(lua_State *L, int first, int count,
                                           const char *first_name);
/* Adds the functions that deal with futures to the module on top. */
void shs_lua_register_futures(lua_State *L);

/* Runs init and then jobs, until the worker is to end. The stack holds only the module
 * "shstore.pool.worker". */
void shs_lua_serve(lua_State *L, struct shs_worker *worker);

#endif
