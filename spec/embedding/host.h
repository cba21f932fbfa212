/* A host that embeds LuaJIT and shstore through their public headers. It plays the scene that its
 * argument names, and exits with 0 if all went well. */
#ifndef SPEC_EMBEDDING_HOST_H
#define SPEC_EMBEDDING_HOST_H

#include <lauxlib.h>
#include <lua.h>

#include "shstore_lua.h"

#define EXPECT(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
_Noreturn void fail(const char *file, int line, const char *what);

/* A state that can find no module on disk, and has not required shstore yet. */
lua_State *open_state(void);
/* Runs a script, whose `...` are the top `arguments` values, and leaves its results. */
void run(lua_State *L, int arguments, const char *script);

shstore_storage *new_counters(int64_t count);
int64_t *counters_of(const shstore_storage *storage);
shstore_usage usage(void);

/* values.c: what passes between C and Lua. */
void scene_values(void), scene_outliving(void), scene_wrapped(void), scene_workers(void);
/* guest.c: hosts that make life hard for a library. */
void scene_threads(void), scene_reopening(void), scene_alarms(void), scene_forking(void);
/* workers.c: pools in hosts that are not luajit. */
void scene_fresh(void), scene_headless(void), scene_spawn(void);

#endif
