/* The caller's half of the pool's binding: waiting on and stopping a pool. */
#include "lua/pool.h"

#include "core/error.h"
#include "lua/state.h"
#include "os/system.h"

struct shs_pool_message shs_lua_encode_job(lua_State *L, int first, int count,
                                           const char *first_name) {
  struct shs_encoding encoding = {
      .functions = true, .calls_first = true, .first_name = first_name, .name = "argument"};
  struct shs_encoded encoded;
  shs_lua_encode(L, first, count, &encoding, &encoded);
  return (struct shs_pool_message){encoded.bytes, encoded.length, encoded.memories,
                                   encoded.memory_count};
}

/* wait(handle, deadline): false once that has passed. */
static int wait(lua_State *L) {
  lua_Number deadline = lua_tonumber(L, 2);
  int status =
      shs_pool_wait(shs_lua_check_pool(L), deadline < 9e18 ? (int64_t)deadline : SHS_FOREVER);
  lua_pushboolean(L, status != -ETIMEDOUT &&
                         (deadline >= 9e18 || (lua_Number)shs_os_now() < deadline));
  return 1;
}

static int deadline(lua_State *L) {
  lua_pushnumber(L, (lua_Number)shs_lua_check_deadline(L, 1, "timeout"));
  return 1;
}

static int outstanding(lua_State *L) {
  lua_pushnumber(L, (lua_Number)shs_pool_outstanding(shs_lua_check_pool(L)));
  return 1;
}

static int descriptor(lua_State *L) {
  int fd = shs_pool_descriptor(shs_lua_check_pool(L));
  shs_lua_check(L, fd);
  lua_pushinteger(L, fd);
  return 1;
}

static int ring(lua_State *L) {
  shs_pool_ring(shs_lua_check_pool(L));
  return 0;
}

static int hush(lua_State *L) {
  shs_pool_hush_if_idle(shs_lua_check_pool(L));
  return 0;
}

static int pid(lua_State *L) {
  lua_pushinteger(L, shs_pool_pid(shs_lua_check_pool(L), (uint32_t)lua_tointeger(L, 2)));
  return 1;
}

static int stop(lua_State *L) {
  shs_pool_stop(shs_lua_check_pool(L), lua_toboolean(L, 2));
  return 0;
}

/* copy(first name, name, ...): the values as a worker would get them. */
static int copy(lua_State *L) {
  struct shs_encoding encoding = {
      .functions = true, .first_name = lua_tostring(L, 1), .name = lua_tostring(L, 2)};
  struct shs_encoded encoded;
  shs_lua_encode(L, 3, lua_gettop(L) - 2, &encoding, &encoded);
  lua_pushlstring(L, encoded.bytes, encoded.length);
  int count = shs_lua_decode(L, lua_tostring(L, -1), encoded.length, true, NULL);
  shs_lua_check(L, count);
  return count;
}

SHS_LUA_MODULE(pool) {
  static const luaL_Reg functions[] = {{"hush", hush},
                                       {"wait", wait},
                                       {"deadline", deadline},
                                       {"outstanding", outstanding},
                                       {"descriptor", descriptor},
                                       {"ring", ring},
                                       {"pid", pid},
                                       {"stop", stop},
                                       {"copy", copy},
                                       {NULL, NULL}};
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  shs_lua_register_futures(L);
  return 1;
}
