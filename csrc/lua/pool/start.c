/* Making a pool, and starting its processes. */
#include <limits.h>

#include "api/disown.h"
#include "lua/base/interrupt.h"
#include "lua/base/state.h"
#include "lua/luajit/forked.h"
#include "lua/pool/fresh.h"
#include "lua/pool/pool.h"
#include "os/library.h"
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

static lua_Number number_field(lua_State *L, const char *key) {
  lua_getfield(L, 1, key);
  lua_Number number = lua_tonumber(L, -1);
  lua_pop(L, 1);
  return number;
}

static bool boolean_field(lua_State *L, const char *key) {
  lua_getfield(L, 1, key);
  bool value = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return value;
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

static size_t read_kept_fds(lua_State *L, struct shs_os_handle fds[SHS_POOL_MAX_KEPT_FDS]) {
  lua_getfield(L, 1, "keep_fds");
  size_t count = lua_objlen(L, -1);
  if (count > SHS_POOL_MAX_KEPT_FDS)
    shs_lua_raise(L, "keep_fds has %zu entries, and the limit is %d", count, SHS_POOL_MAX_KEPT_FDS);
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, -1, (int)i + 1);
    int fd = (int)shs_lua_check_integer(L, -1, "an entry of keep_fds", 0, INT_MAX);
    int status = shs_os_shareable_descriptor(fd, &fds[i]);
    if (status == -ENOTSUP)
      shs_lua_raise(L, "keep_fds is not available on Windows; open the files in init");
    if (status < 0)
      shs_lua_raise(L, "keep_fds has %d, which is not an open descriptor", fd);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
  return count;
}

/* create(checked options, environment): a handle with no process yet. */
static int create(lua_State *L) {
  struct shs_os_handle kept_fds[SHS_POOL_MAX_KEPT_FDS];
  lua_Number timeout = number_field(L, "job_timeout");
  struct shs_pool_settings settings = {
      .workers = (uint32_t)number_field(L, "workers"),
      .job_timeout = timeout > 0 && timeout < 1e9 ? (int64_t)(timeout * SHS_SECOND) + 1 : 0,
      .max_jobs = (uint64_t)number_field(L, "max_jobs"),
      .seed = read_seed(L),
      .scoped = boolean_field(L, "scoped"),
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
    settings.init = *shs_lua_encode_job(L, lua_gettop(L), 1, "init", NULL);
  shs_lua_check(L, shs_pool_create(&settings, handle));
  lua_pop(L, 1);
  return 1;
}

/* live(child module, worker, is fresh) */
static int live(lua_State *L) {
  struct shs_worker *worker = lua_touserdata(L, 2);
  struct shs_worker_identity identity = shs_worker_identity(worker);
  lua_getfield(L, 1, "begin");
  lua_pushinteger(L, identity.id);
  lua_pushinteger(L, identity.restarts);
  lua_pushnumber(L, (lua_Number)(identity.seed >> 11));
  lua_call(L, 3, 0);
  if (lua_toboolean(L, 3))
    shs_lua_prepare_fresh(L);
  lua_settop(L, 0);
  shs_lua_require(L, "shstore.pool.worker");
  shs_lua_serve(L, worker);
  return 0;
}

/* The module "shstore.pool.child" is on top. Whatever happens, this must not unwind into the code
 * that made the pool. */
static void live_in(lua_State *L, struct shs_worker *worker, bool is_fresh) {
  lua_pushcfunction(L, live);
  lua_pushvalue(L, -1);
  shs_lua_set_slot(L, SHS_SLOT_STACK_FLOOR);
  lua_insert(L, -2);
  lua_pushlightuserdata(L, worker);
  lua_pushboolean(L, is_fresh);
  if (lua_pcall(L, 3, 0, 0) != 0)
    shs_pool_fail_start(lua_isstring(L, -1) ? lua_tostring(L, -1) : "its preparation raised");
}

static void be_forked_worker(struct shs_worker *worker, void *L) {
  live_in(shs_lua_abandon_context(L), worker, false);
}

/* The caller may have used OpenMP, whose threads a forked process lacks. */
static void be_fresh_worker(struct shs_worker *worker, void *L) {
  shs_os_limit_openmp();
  live_in(L, worker, true);
}

/* Whether the frames below a function's are those that made the pool. */
static int is_floor(lua_State *L) {
  lua_pushboolean(L, lua_tocfunction(L, 1) == live);
  return 1;
}

/* accept(invitation, child module): becomes a process of the pool that ran this program. */
static int accept(lua_State *L) {
  const char *invitation = luaL_checkstring(L, 1);
  lua_settop(L, 2);
  shs_lua_check(L, shs_pool_accept(invitation, be_forked_worker, L));
  return 0;
}

/* fork(handle, child module) */
static int fork_supervisor(lua_State *L) {
  lua_settop(L, 2);
  shs_lua_check(L, shs_pool_fork(shs_lua_check_pool(L), be_forked_worker, L, NULL));
  return 0;
}

/* fresh(handle, a script that gives the child module). The state is made before the fork, where a
 * failure can simply raise, and no lock can belong to a thread that is gone. */
static int fork_fresh_supervisor(lua_State *L) {
  lua_State *fresh = NULL;
  struct shs_pool *pool = shs_lua_check_pool(L);
  shs_lua_check(L, shs_lua_open_fresh(L, lua_tostring(L, 2), &fresh));
  int status = shs_pool_fork(pool, be_fresh_worker, fresh, shs_api_disown_memories);
  lua_close(fresh);
  shs_lua_check(L, status);
  return 0;
}

static int invitation(lua_State *L) {
  char text[SHS_POOL_INVITATION_ROOM];
  shs_lua_check(L, shs_pool_invite(shs_lua_check_pool(L), text));
  lua_pushstring(L, text);
  return 1;
}

/* spawn(handle, luajit or nil, script) */
static int spawn_supervisor(lua_State *L) {
  struct shs_os_command command = {0};
  if (!lua_isnil(L, 2))
    command.words[0] = shs_lua_check_string(L, 2, "luajit");
  else if (shs_os_interpreter(&command) < 0)
    shs_lua_raise(L, "cannot find the shstore program, which runs this host's workers: put it "
                     "beside the library, or give the path of luajit as the option luajit");
  const char *arguments[sizeof command.words / sizeof *command.words + 3] = {0};
  size_t count = 0;
  for (; command.words[count] != NULL; count++)
    arguments[count] = command.words[count];
  /* -E keeps LUA_INIT out of the workers. */
  arguments[count++] = "-E";
  arguments[count++] = "-e";
  arguments[count] = lua_tostring(L, 3);
  shs_lua_check(L, shs_pool_spawn(shs_lua_check_pool(L), arguments));
  int status;
  while ((status = shs_pool_await_acceptance(shs_lua_check_pool(L))) == -EINTR)
    shs_lua_run_hook(L);
  shs_lua_check(L, status);
  return 0;
}

static int is_running(lua_State *L) {
  const struct shs_pool *pool = *(struct shs_pool **)lua_touserdata(L, 1);
  lua_pushboolean(L, pool != NULL && shs_pool_is_running(pool));
  return 1;
}

static int usable_cpus(lua_State *L) {
  lua_pushinteger(L, shs_os_cpus_usable());
  return 1;
}

/* leave(status): a worker's os.exit. */
static int leave(lua_State *L) {
  shs_os_leave(lua_isboolean(L, 1) ? !lua_toboolean(L, 1) : (int)luaL_optinteger(L, 1, 0));
}

static int is_collecting(lua_State *L) {
  lua_pushboolean(L, lua_gc(L, LUA_GCISRUNNING, 0));
  return 1;
}

SHS_LUA_MODULE(start) {
  static const luaL_Reg functions[] = {{"create", create},
                                       {"fork", fork_supervisor},
                                       {"fresh", fork_fresh_supervisor},
                                       {"is_floor", is_floor},
                                       {"is_running", is_running},
                                       {"invitation", invitation},
                                       {"spawn", spawn_supervisor},
                                       {"accept", accept},
                                       {"usable_cpus", usable_cpus},
                                       {"leave", leave},
                                       {"is_collecting", is_collecting},
                                       {NULL, NULL}};
  shs_lua_note_main_thread(L);
  luaL_newmetatable(L, HANDLE);
  lua_pushcfunction(L, collect_handle);
  lua_setfield(L, -2, "__gc");
  lua_newtable(L);
  shs_lua_set_number(L, "MAX_WORKERS", SHS_POOL_MAX_WORKERS);
  lua_pushboolean(L, shs_os_can_fork());
  lua_setfield(L, -2, "CAN_FORK");
  luaL_register(L, NULL, functions);
  return 1;
}
