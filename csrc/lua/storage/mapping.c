/* shstore.map and s:flush. */
#include <limits.h>

#include "core/base/error.h"
#include "core/map.h"
#include "core/map/backing.h"
#include "lua/binding.h"

#define OPTIONS 3

enum shs_map_mode shs_lua_check_map_mode(lua_State *L, int index) {
  static const char *const names[] = {
      [SHS_MAP_READ] = "read", [SHS_MAP_PRIVATE] = "private", [SHS_MAP_SHARED] = "shared"};
  if (lua_type(L, index) == LUA_TSTRING)
    for (enum shs_map_mode mode = SHS_MAP_READ; mode <= SHS_MAP_SHARED; mode++)
      if (strcmp(shs_lua_check_string(L, index, "mode"), names[mode]) == 0)
        return mode;
  shs_lua_refuse(L, index, "mode", "\"read\", \"private\" or \"shared\"");
}

static enum shs_map_mode check_mode(lua_State *L, bool has_default) {
  if (shs_lua_push_option(L, OPTIONS, "mode"))
    return shs_lua_check_map_mode(L, -1);
  if (!has_default)
    shs_lua_raise(L, "a descriptor needs a mode: \"read\", \"private\" or \"shared\"");
  return SHS_MAP_READ;
}

static int64_t size_option(lua_State *L, const char *key, int64_t otherwise) {
  if (!shs_lua_push_option(L, OPTIONS, key))
    return otherwise;
  return shs_lua_check_integer(L, -1, key, 0, SHS_MAX_EXACT);
}

static struct shs_map_request check_request(lua_State *L) {
  static const char *const keys[] = {"mode",   "count",   "offset", "create", "exclusive",
                                     "unlink", "keep_fd", "shm",    NULL};
  struct shs_map_request request = {.type = shs_lua_check_type(L, 1, "type")};
  if (lua_type(L, 2) == LUA_TSTRING)
    request.path = shs_lua_check_string(L, 2, "path");
  else if (lua_type(L, 2) == LUA_TNUMBER)
    request.fd = (int)shs_lua_check_integer(L, 2, "descriptor", 0, INT_MAX);
  else
    shs_lua_refuse(L, 2, "path", "a string or a descriptor");
  shs_lua_check_options(L, OPTIONS, keys);
  request.mode = check_mode(L, request.path != NULL);
  request.count = size_option(L, "count", SHS_MAP_REST);
  request.offset = (uint64_t)size_option(L, "offset", 0);
  request.existing = !shs_lua_boolean_option(L, OPTIONS, "create", true);
  request.exclusive = shs_lua_boolean_option(L, OPTIONS, "exclusive", false);
  request.unlink = shs_lua_boolean_option(L, OPTIONS, "unlink", false);
  request.keep_fd = shs_lua_boolean_option(L, OPTIONS, "keep_fd", false);
  request.shm = shs_lua_boolean_option(L, OPTIONS, "shm", false);
  shs_lua_check(L, shs_map_check(&request));
  return request;
}

static int map(lua_State *L) {
  lua_settop(L, OPTIONS);
  struct shs_map_request request = check_request(L);
  struct shs_storage *storage = shs_lua_push_object(L);
  int status = shs_map(&request, storage);
  if (status < 0 && shs_lua_collect_for(L, status))
    status = shs_map(&request, storage);
  return shs_lua_return_opened(L, status);
}

static int flush(lua_State *L) {
  const struct shs_storage *self = shs_lua_check_storage(L, 1, "self");
  int status = shs_backing_flush(self->memory, self->offset, shs_storage_bytes(self));
  if (status < 0)
    return shs_lua_failure(L, status);
  return shs_lua_return_self(L);
}

SHS_LUA_MODULE(mapping) {
  static const luaL_Reg functions[] = {{"map", map}, {"flush", flush}, {NULL, NULL}};
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  return 1;
}
