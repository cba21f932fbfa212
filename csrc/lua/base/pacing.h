/* Lua's collector cannot see a storage's bytes, so the library asks it to run. A collection starts
 * once the process's storages have grown, since the last one, by four times the size of the Lua
 * heap. It then goes on in steps, in proportion to further growth.
 *
 * A collection takes time in proportion to the Lua heap, so this rule bounds its share of the
 * running time. Storages that are released add no growth, and so cause no collection. */
#ifndef SHS_LUA_PACING_H
#define SHS_LUA_PACING_H

#include <lua.h>

#include "core/memory.h"

/* One for each Lua state. All but the last two are bytes of storages. */
struct shs_pacing {
  int64_t base;      /* what the last collection left */
  int64_t allowance; /* the growth at which a collection starts */
  int64_t paid;      /* the further growth for which steps have been done */
  int64_t review;    /* the growth at which the allowance is worked out again */
  int64_t ceiling;   /* the most garbage that there may be */
  int64_t inherited; /* what a worker had when it started */
  int64_t visible;   /* how many recent memories have a name, a descriptor or a device */
  int64_t nanoseconds;
};

/* The bytes of the live memories that any Lua state of this process has noted. */
extern SHS_HIDDEN _Atomic int64_t shs_pacing_total;

static inline int64_t shs_pacing_bytes(void) {
  return atomic_load_explicit(&shs_pacing_total, memory_order_relaxed);
}

/* Whether shs_lua_pace may have something to do. */
bool shs_pacing_is_due(struct shs_pacing *pacing);
/* Notes a memory that may be new to this process. It runs no Lua code. */
void shs_pacing_arrive(struct shs_pacing *pacing, struct shs_memory *memory);
/* Notes that a reference is about to be dropped, by the collector or otherwise. */
void shs_pacing_depart(struct shs_pacing *pacing, const struct shs_memory *memory, bool collected);

/* Runs the collection steps that are due, and so may run finalizers and raise. Call it before
 * making or receiving memory, so that the garbage can be reused, or while this process is idle. */
void shs_lua_pace(lua_State *L);
bool shs_lua_is_collection_due(lua_State *L);
/* The time that this state has spent in collections that the library asked for. */
double shs_lua_collect_seconds(lua_State *L);

/* Call it when a worker starts, so that inherited storages do not count as its garbage. */
void shs_lua_restart_pacing(lua_State *L);
/* Whether an idle worker should collect. In a forked worker that is costly: a collection writes to
 * every page of the Lua heap, and so copies those shared with the caller. After a yes it must
 * collect, since this resets the count of visible memories. */
bool shs_lua_is_worth_collecting(lua_State *L);

/* Collects all garbage now. It gives false, and does nothing, if the host stopped the collector. */
bool shs_lua_collect_fully(lua_State *L);

#endif
