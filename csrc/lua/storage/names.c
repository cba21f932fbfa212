/* shstore.unlink. */
#include "core/name.h"
#include "lua/binding.h"

static int unlink_name(lua_State *L) {
  int status = shs_name_unlink(shs_lua_check_string(L, 1, "name"));
  if (status < 0)
    return shs_lua_failure(L, status);
  lua_pushboolean(L, true);
  return 1;
}

SHS_LUA_MODULE(names) {
  static const luaL_Reg functions[] = {{"unlink", unlink_name}, {NULL, NULL}};
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  return 1;
}
