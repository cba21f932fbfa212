/* The caller's half of the pool's binding: making, waiting on and stopping a pool. */
#include "lua/pool.h"

#include <limits.h>

#include "core/error.h"
#include "lua/state.h"
#include "os/descriptor.h"
#include "os/process.h"
#include "os/system.h"

#define HANDLE "shstore.pool.handle"

static int collect_handle(lua_State *L) {
  struct shs_pool **handle = lua_touserdata(L, 1), *pool = *handle;
  *handle = NULL;
  if (pool != NULL)
    shs_pool_free(pool);
  return 0;
}

struct shs_pool_message shs_lua_encode_job(lua_State *L, int first, int count,
                                           const char *first_name) {
  struct shs_encoding encoding = {
      .functions = true, .calls_first = true, .first_name = first_name, .name = "argument"};
  struct shs_encoded encoded;
  shs_lua_encode(L, first, count, &encoding, &encoded);
  return (struct shs_pool_message){encoded.bytes, encoded.length, encoded.memories,
                                   encoded.memory_count};
}

static lua_Number number_field(lua_State *L, const char *key) {
  lua_getfield(L, 1, key);
  lua_Number number = lua_tonumber(L, -1);
  lua_pop(L, 1);
  return number;
}

static uint64_t read_seed(lua_State *L) {
  lua_getfield(L, 1, "seed");
  lua_Number number = lua_tonumber(L, -1);
  uint64_t seed = shs_os_random();
  if (!lua_isnil(L, -1))
    memcpy(&seed, &number, sizeof seed);
  lua_pop(L, 1);
  return seed;
}

static size_t read_kept_fds(lua_State *L, int fds[SHS_POOL_MAX_KEPT_FDS]) {
  lua_getfield(L, 1, "keep_fds");
  size_t count = lua_objlen(L, -1);
  if (count > SHS_POOL_MAX_KEPT_FDS)
    shs_lua_raise(L, "keep_fds has %zu entries, and the limit is %d", count, SHS_POOL_MAX_KEPT_FDS);
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, -1, (int)i + 1);
    fds[i] = (int)shs_lua_check_integer(L, -1, "an entry of keep_fds", 0, INT_MAX);
    if (!shs_os_is_open(fds[i]))
      shs_lua_raise(L, "keep_fds has %d, which is not an open descriptor", fds[i]);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
  return count;
}

/* create(checked options, environment): a handle with no process yet. */
static int create(lua_State *L) {
  int kept_fds[SHS_POOL_MAX_KEPT_FDS];
  lua_Number timeout = number_field(L, "job_timeout");
  struct shs_pool_settings settings = {
      .workers = (uint32_t)number_field(L, "workers"),
      .job_timeout = timeout > 0 && timeout < 1e9 ? (int64_t)(timeout * SHS_SECOND) + 1 : 0,
      .max_jobs = (uint64_t)number_field(L, "max_jobs"),
      .seed = read_seed(L),
      .kept_fds = kept_fds,
      .kept_count = read_kept_fds(L, kept_fds)};
  struct shs_pool **handle = lua_newuserdata(L, sizeof(struct shs_pool *));
  *handle = NULL;
  luaL_getmetatable(L, HANDLE);
  lua_setmetatable(L, -2);
  lua_pushvalue(L, 2);
  lua_setfenv(L, -2);
  lua_getfield(L, 1, "init");
  if (settings.workers > 0 && !lua_isnil(L, -1))
    settings.init = shs_lua_encode_job(L, lua_gettop(L), 1, "init");
  shs_lua_check(L, shs_pool_create(&settings, handle));
  lua_pop(L, 1);
  return 1;
}

/* fork(handle, worker module) */
static int fork_supervisor(lua_State *L) {
  lua_settop(L, 2);
  shs_lua_check(L, shs_pool_fork(shs_lua_check_pool(L), shs_lua_be_worker, L));
  return 0;
}

static int invitation(lua_State *L) {
  char text[SHS_POOL_INVITATION_ROOM];
  shs_lua_check(L, shs_pool_invite(shs_lua_check_pool(L), text));
  lua_pushstring(L, text);
  return 1;
}

/* spawn(handle, luajit, script). -E keeps LUA_INIT out of the workers. */
static int spawn_supervisor(lua_State *L) {
  const char *arguments[] = {shs_lua_check_string(L, 2, "luajit"), "-E", "-e", lua_tostring(L, 3),
                             NULL};
  shs_lua_check(L, shs_pool_spawn(shs_lua_check_pool(L), arguments));
  return 0;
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

static int usable_cpus(lua_State *L) {
  lua_pushinteger(L, shs_os_cpus_usable());
  return 1;
}

static int program_path(lua_State *L) {
  char path[PATH_MAX];
  shs_os_program_path(path, sizeof path);
  lua_pushstring(L, path);
  return 1;
}

static int is_collecting(lua_State *L) {
  lua_pushboolean(L, lua_gc(L, LUA_GCISRUNNING, 0));
  return 1;
}

SHS_LUA_MODULE(pool) {
  static const luaL_Reg functions[] = {{"create", create},
                                       {"fork", fork_supervisor},
                                       {"invitation", invitation},
                                       {"spawn", spawn_supervisor},

                                       {"hush", hush},
                                       {"wait", wait},
                                       {"deadline", deadline},
                                       {"outstanding", outstanding},
                                       {"descriptor", descriptor},
                                       {"ring", ring},
                                       {"pid", pid},
                                       {"stop", stop},
                                       {"copy", copy},
                                       {"usable_cpus", usable_cpus},
                                       {"program_path", program_path},
                                       {"is_collecting", is_collecting},
                                       {NULL, NULL}};
  luaL_newmetatable(L, HANDLE);
  lua_pushcfunction(L, collect_handle);
  lua_setfield(L, -2, "__gc");
  lua_newtable(L);
  lua_pushinteger(L, SHS_POOL_MAX_WORKERS);
  lua_setfield(L, -2, "MAX_WORKERS");
  luaL_register(L, NULL, functions);
  shs_lua_register_futures(L);
  return 1;
}
