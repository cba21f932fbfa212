#include "host.h"

#include <lualib.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void fail(const char *file, int line, const char *what) {
  (void)fprintf(stderr, "%s:%d: %s\nlast error: %s\n", file, line, what, shstore_error_message());
  (void)fflush(stderr);
  _exit(1);
}

void run(lua_State *L, int arguments, const char *script) {
  if (luaL_loadbuffer(L, script, strlen(script), "=script") != 0)
    fail(__FILE__, __LINE__, lua_tostring(L, -1));
  lua_insert(L, -1 - arguments);
  if (lua_pcall(L, arguments, LUA_MULTRET, 0) != 0)
    fail(__FILE__, __LINE__, lua_tostring(L, -1));
}

lua_State *open_state(void) {
  lua_State *L = luaL_newstate();
  EXPECT(L != NULL);
  luaL_openlibs(L);
  run(L, 0, "package.path, package.cpath = '', ''");
  shstore_lua_preload(L);
  return L;
}

shstore_storage *new_counters(int64_t count) {
  shstore_storage *storage;
  EXPECT(shstore_storage_new(SHSTORE_INT64, 1, &count, NULL, &storage) == 0);
  return storage;
}

int64_t *counters_of(const shstore_storage *storage) {
  EXPECT(storage != NULL && shstore_storage_type(storage) == SHSTORE_INT64);
  return shstore_storage_data(storage);
}

shstore_usage usage(void) {
  shstore_usage now;
  EXPECT(shstore_stats(&now) == 0);
  return now;
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    void (*play)(void);
  } scenes[] = {
      {"values", scene_values},   {"outliving", scene_outliving}, {"wrapped", scene_wrapped},
      {"workers", scene_workers}, {"threads", scene_threads},     {"reopening", scene_reopening},
#ifdef _WIN32
      {"spawn", scene_spawn},
#else
      {"alarms", scene_alarms},     {"forking", scene_forking},     {"fresh", scene_fresh},
      {"headless", scene_headless},
#endif
  };
  for (size_t i = 0; argc == 2 && i < sizeof scenes / sizeof *scenes; i++) {
    if (strcmp(argv[1], scenes[i].name) == 0) {
      scenes[i].play();
      EXPECT(usage().live_blocks == 0);
      return 0;
    }
  }
  fail(__FILE__, __LINE__, "usage: host SCENE");
}
