#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "host.h"

#ifdef _WIN32
void scene_spawn(void) {
  lua_State *L = open_state();
  shstore_storage *counters = new_counters(2);
  shstore_lua_push_storage(L, counters);
  run(L, 1,
      "local shstore, counters = require 'shstore', ...\n"
      "local function count() counters:atomic_add(1, 1) return true end\n"
      "local pool = shstore.pool { workers = 2, init = count }\n"
      "assert(not pcall(pool.call, pool, os.exit, 3))\n"
      "pool:broadcast(count)\n"
      "local loader = shstore.loader { workers = 1, size = 4, batch_size = 2, batch = count }\n"
      "for _ in loader:epoch() do end");
  EXPECT(counters_of(counters)[0] == 7);
  lua_close(L);
  shstore_storage_release(counters);
}
#else
static int answer(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  return 1;
}

static int bind_counters(lua_State *L) {
  shstore_lua_push_storage(L, lua_touserdata(L, 1));
  lua_setglobal(L, "counters");
  return 0;
}

static int refuse(lua_State *L) {
  return luaL_error(L, "no licence for this worker");
}

void scene_fresh(void) {
  lua_State *L = open_state();
  shstore_storage *counters = new_counters(2);
  lua_pushinteger(L, 42);
  lua_pushcclosure(L, answer, 1);
  shstore_lua_on_fresh_worker(L, bind_counters, counters);
  run(L, 1,
      "package.preload.answer, callers = ..., true\n"
      "local shstore = require 'shstore'\n"
      "local only_in_lua = shstore.new('int8', 1e6)\n"
      "local function count() counters:atomic_add(1, require 'answer') return callers end\n"
      "local pool = shstore.pool { workers = 2, start = 'fresh', init = count }\n"
      "only_in_lua:release()\n"
      "assert(shstore.stats().live_bytes < 1e6)\n"
      "assert(not pcall(pool.call, pool, os.exit, 3))\n"
      "assert(next(pool:broadcast(count)) == nil)\n"
      "pool:call(function() shstore.pool({ workers = 1, start = 'fresh' }):call(count) end)\n"
      "pool:close()");
  EXPECT(counters_of(counters)[0] == (int64_t)6 * 42);

  shstore_lua_on_fresh_worker(L, refuse, NULL);
  run(L, 0,
      "local shstore = require 'shstore'\n"
      "local _, problem = pcall(shstore.pool, { workers = 1, start = 'fresh' })\n"
      "assert(problem:find 'could not be started: no licence for this worker', problem)\n"
      "shstore.pool({ workers = 1, start = 'fork' }):close()");
  shstore_lua_on_fresh_worker(L, NULL, NULL);
  run(L, 0, "require('shstore').pool({ workers = 1, start = 'fresh' }):close()");
  lua_close(L);
  shstore_storage_release(counters);
}

static void *serve_handles(void *unused) {
  (void)unused;
  lua_State *L = open_state();
  run(L, 0,
      "io.read()\n"
      "local shstore = require 'shstore'\n"
      "local heap, fd = shstore.from('int8', { 7 }), shstore.from('int8', { 7 }, { shared = 'fd' "
      "})\n"
      "for _, start in ipairs { 'fork', 'fresh' } do\n"
      "  local pool = shstore.pool { workers = 1, start = start }\n"
      "  assert(pool:call(function(s) return s[1] end, fd:clone()) == 7)\n"
      "  pool:close()\n"
      "end\n"
      "print(heap:share()) print(fd:share()) io.flush()\n"
      "io.read()");
  lua_close(L);
  exit(0);
}

void scene_headless(void) {
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, serve_handles, NULL) == 0);
  pthread_exit(NULL);
}
#endif
