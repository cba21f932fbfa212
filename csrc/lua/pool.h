/* What the caller's and the worker's halves of the pool's binding share. */
#ifndef SHS_LUA_POOL_H
#define SHS_LUA_POOL_H

#include "ipc/pool.h"
#include "lua/codec.h"

/* A shs_worker_main for a Lua state that has the module "shstore.pool.worker" on top. */
void shs_lua_be_worker(struct shs_worker *worker, void *state);

#endif
