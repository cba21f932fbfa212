/* shstore worker -- LUAJIT_DLL SHSTORE_DLL -E -e SCRIPT: stands in for luajit.exe as a process of a
 * pool whose caller is some other program. It loads the caller's own two libraries, so both sides
 * have the same VM and the same shstore. */
#include <string.h>

#include "cli/commands.h"
#include "cli/text.h"
#include "os/library.h"

/* The program needs no LuaJIT for its other commands, so it links none. */
struct lua {
  void *(*new_state)(void);
  void (*open_libraries)(void *state), (*preload)(void *state);
  int (*load)(void *state, const char *script);
  int (*call)(void *state, int arguments, int results, int handler);
  const char *(*to_string)(void *state, int index, size_t *length);
};

/* LuaJIT comes first, so that the library's import of it finds that very file. */
static bool load_libraries(const char *luajit_path, const char *library_path, struct lua *lua) {
  const char *reason = "they are not LuaJIT and shstore";
  void *luajit = shs_os_library_open(luajit_path, &reason);
  void *library = luajit != NULL ? shs_os_library_open(library_path, &reason) : NULL;
  if (library != NULL && shs_os_library_function(luajit, "luaL_newstate", &lua->new_state) &&
      shs_os_library_function(luajit, "luaL_openlibs", &lua->open_libraries) &&
      shs_os_library_function(luajit, "luaL_loadstring", &lua->load) &&
      shs_os_library_function(luajit, "lua_pcall", &lua->call) &&
      shs_os_library_function(luajit, "lua_tolstring", &lua->to_string) &&
      shs_os_library_function(library, "shstore_lua_preload", &lua->preload))
    return true;
  complain("cannot load the host's libraries: %s", reason);
  return false;
}

static int run_script(const struct lua *lua, const char *script) {
  void *state = lua->new_state();
  if (state == NULL) {
    complain("out of memory: cannot make a Lua state");
    return STATUS_FAILED;
  }
  lua->open_libraries(state);
  lua->preload(state);
  if (lua->load(state, script) == 0 && lua->call(state, 0, 0, 0) == 0)
    return STATUS_OK;
  const char *message = lua->to_string(state, -1, NULL);
  complain("%s", message != NULL ? message : "the script raised");
  return STATUS_FAILED;
}

static int command_worker(const struct invocation *invocation) {
  char *const *words = invocation->names;
  if (invocation->name_count != 5 || strcmp(words[2], "-E") != 0 || strcmp(words[3], "-e") != 0) {
    complain("'worker' is only for the library to run");
    return STATUS_MISUSED;
  }
  struct lua lua;
  return load_libraries(words[0], words[1], &lua) ? run_script(&lua, words[4]) : STATUS_FAILED;
}

const struct command service = {"worker", command_worker, false, false, true};
const char service_summary[] = "run a pool's jobs for a host; the library starts this itself";
