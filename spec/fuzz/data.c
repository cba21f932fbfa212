/* Gives the input to spec/fuzz/data.lua, which reads it with shstore.data. Those parsers are in
 * Lua, so a line hook shows the fuzzer which steps an input took. */
#include <lauxlib.h>
#include <lualib.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "shstore_lua.h"

int luaopen_shstore_data_native(lua_State *L);

__attribute__((section("__libfuzzer_extra_counters"))) static uint8_t steps[1 << 14];

static void count_step(lua_State *L, lua_Debug *event) {
  (void)L;
  static unsigned previous;
  steps[(previous * 401 + (unsigned)event->currentline) % sizeof steps]++;
  previous = (unsigned)event->currentline;
}

static void require_success(lua_State *L, int status) {
  if (status != 0) {
    (void)fprintf(stderr, "%s\n", lua_tostring(L, -1));
    abort();
  }
}

/* With the function that takes an input on its stack. */
static lua_State *open_state(void) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  shstore_lua_preload(L);
  luaL_findtable(L, LUA_REGISTRYINDEX, "_PRELOAD", 0);
  lua_pushcfunction(L, luaopen_shstore_data_native);
  lua_setfield(L, -2, "shstore.data.native");
  require_success(L, luaL_loadfile(L, "spec/fuzz/data.lua"));
  lua_pushfstring(L, "/proc/self/fd/%d", memfd_create("fuzzed", 0));
  require_success(L, lua_pcall(L, 1, 1, 0));
  lua_sethook(L, count_step, LUA_MASKLINE, 0);
  return L;
}

/* The sanitizer does not look into LuaJIT's heap, and would take what that points to for lost. */
const char *__asan_default_options(void) {
  return "detect_leaks=0";
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static lua_State *L;
  if (L == NULL)
    L = open_state();
  lua_pushvalue(L, -1);
  lua_pushlstring(L, (const char *)data, size);
  require_success(L, lua_pcall(L, 1, 0, 0));
  return 0;
}
