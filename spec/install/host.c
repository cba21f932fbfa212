/* A host whose script must see the same core as it does. With an argument, it preloads the modules.
 * It is compiled both as C and as C++. */
#include <stdio.h>

#ifdef __cplusplus
#include <lua.hpp>
#else
#include <lauxlib.h>
#include <lualib.h>
#endif
#include <shstore_lua.h>

int main(int argc, char **argv) {
  (void)argv;
  const int64_t count = 1000;
  shstore_storage *storage;
  if (shstore_storage_new(SHSTORE_UINT8, 1, &count, NULL, &storage) < 0)
    return 1;

  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  if (argc > 1)
    shstore_lua_preload(L);
  /* A second core would have an empty heap. */
  int status = luaL_dostring(L, "print(require('shstore').stats().live_blocks)");
  if (status != 0)
    fprintf(stderr, "%s\n", lua_tostring(L, -1));
  lua_close(L);
  shstore_storage_release(storage);
  return status;
}
