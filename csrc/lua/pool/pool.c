/* The caller's half of the pool's binding: waiting on and stopping a pool. */
#include "lua/pool/pool.h"

#include "core/base/error.h"
#include "lua/base/state.h"
#include "os/notifier.h"
#include "os/system.h"

/* Its address is the registry's key for the handles of this state's pools, which are weak keys. */
static char handles_key;

static void push_handles(lua_State *L) {
  lua_pushlightuserdata(L, &handles_key);
  lua_rawget(L, LUA_REGISTRYINDEX);
}

/* enlist(handle): notes the pool, so that its workers are asked to collect when memory is short. */
static int enlist(lua_State *L) {
  push_handles(L);
  lua_pushvalue(L, 1);
  lua_pushboolean(L, true);
  lua_rawset(L, -3);
  return 0;
}

static bool reclaim(lua_State *L, int status) {
  if (status != -ENOMEM && status != -ENOSPC)
    return false;
  bool has_asked = shs_lua_reclaim_as_worker();
  push_handles(L);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    struct shs_pool *pool = *(struct shs_pool **)lua_touserdata(L, -2);
    if (pool != NULL)
      shs_pool_reclaim(pool);
    has_asked = true;
  }
  lua_pop(L, 1);
  return has_asked;
}

/* wait(handle, deadline): waits for a result, and gives false if the deadline has passed. */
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

static int stats(lua_State *L) {
  struct shs_pool_stats counts = shs_pool_stats(shs_lua_check_pool(L));
  lua_newtable(L);
  shs_lua_set_number(L, "pending", (lua_Number)counts.pending);
  shs_lua_set_number(L, "running", (lua_Number)counts.running);
  shs_lua_set_number(L, "done", (lua_Number)counts.done);
  shs_lua_set_number(L, "failed", (lua_Number)counts.failed);
  shs_lua_set_number(L, "restarts", (lua_Number)counts.restarts);
  return 1;
}

/* set_update(handle, fn, ...): gives the last argument, for guard.commit_call to store. */
static int set_update(lua_State *L) {
  const struct shs_outgoing *message = shs_lua_encode_job(L, 2, lua_gettop(L) - 1, "fn", NULL);
  shs_lua_check(L, shs_pool_set_update(shs_lua_check_pool(L), message));
  return 1;
}

static int event_loop_descriptor(lua_State *L) {
  int number = shs_pool_descriptor(shs_lua_check_pool(L));
  shs_lua_check(L, number);
  number = shs_os_event_loop_descriptor(shs_os_handle_from_number(number));
  if (number < 0)
    shs_lua_raise(L, "descriptors for event loops are not available on Windows; use pool:poll() on "
                     "each turn of the loop, or shstore.select");
  lua_pushinteger(L, number);
  return 1;
}

static int descriptor(lua_State *L) {
  int fd = shs_pool_descriptor(shs_lua_check_pool(L));
  shs_lua_check(L, fd);
  lua_pushinteger(L, fd);
  return 1;
}

static int set_readable(lua_State *L) {
  shs_pool_set_readable(shs_lua_check_pool(L));
  return 0;
}

static int clear_readable(lua_State *L) {
  shs_pool_clear_readable_if_idle(shs_lua_check_pool(L));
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
  const struct shs_outgoing *message = shs_lua_encode(L, 3, lua_gettop(L) - 2, &encoding);
  /* Decoding may run code that encodes, so the bytes cannot stay where they are. */
  struct shs_incoming incoming __attribute__((cleanup(shs_incoming_commit)));
  shs_incoming_init(&incoming, NULL, 0);
  shs_lua_check(L, shs_incoming_copy(&incoming, message));
  int count = shs_lua_decode(L, &incoming, SHS_DECODE_FUNCTIONS);
  shs_lua_check(L, count);
  return count;
}

SHS_LUA_MODULE(pool) {
  static const luaL_Reg functions[] = {{"enlist", enlist},
                                       {"clear_readable", clear_readable},
                                       {"wait", wait},
                                       {"deadline", deadline},
                                       {"outstanding", outstanding},
                                       {"stats", stats},
                                       {"set_update", set_update},
                                       {"descriptor", descriptor},
                                       {"fd", event_loop_descriptor},
                                       {"set_readable", set_readable},
                                       {"pid", pid},
                                       {"stop", stop},
                                       {"copy", copy},
                                       {NULL, NULL}};
  static const luaL_Reg loops[] = {{"parallel_for", shs_lua_parallel_for}, {NULL, NULL}};
  shs_lua_require(L, "shstore.native.guard");
  lua_pushlightuserdata(L, &handles_key);
  lua_newtable(L);
  shs_lua_make_weak(L, "k");
  lua_rawset(L, LUA_REGISTRYINDEX);
  shs_lua_on_shortage(L, reclaim);
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  shs_lua_register_for_futures(L, shs_lua_future_functions);
  shs_lua_register_for_futures(L, loops);
  return 1;
}
