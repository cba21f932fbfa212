/* The caller's half of the pool's binding.
 *
 * Futures are enrolled and settled here and not in Lua, where Ctrl-C can raise between any two
 * instructions and would lose a result for good. A handle's environment has the pending futures by
 * job number, and the list `due` of settled ones whose callbacks have yet to run. */
#include "lua/pool.h"

#include <limits.h>

#include "core/error.h"
#include "core/message.h"
#include "lua/state.h"
#include "os/descriptor.h"
#include "os/process.h"
#include "os/system.h"

#define HANDLE "shstore.pool.handle"

/* Keys and values that every job uses are upvalues, so that they are not hashed each time. */
enum { KEY_STATE = 1, KEY_JOB, KEY_COUNT, KEY_CALLBACKS, DONE };
static const char *const constants[] = {"state", "job", "count", "callbacks", "done"};

static struct shs_pool *check_pool(lua_State *L) {
  struct shs_pool *pool = *(struct shs_pool **)lua_touserdata(L, 1);
  if (pool == NULL)
    shs_lua_raise(L, "the pool is closed");
  if (shs_pool_is_inherited(pool))
    shs_lua_raise(L, "the pool belongs to the process that made it, and this one was forked later");
  return pool;
}

static int collect_handle(lua_State *L) {
  struct shs_pool **handle = lua_touserdata(L, 1), *pool = *handle;
  *handle = NULL;
  if (pool != NULL)
    shs_pool_free(pool);
  return 0;
}

static struct shs_pool_message encode(lua_State *L, int first, int count, const char *first_name) {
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
    settings.init = encode(L, lua_gettop(L), 1, "init");
  shs_lua_check(L, shs_pool_create(&settings, handle));
  lua_pop(L, 1);
  return 1;
}

/* fork(handle, worker module) */
static int fork_supervisor(lua_State *L) {
  lua_settop(L, 2);
  shs_lua_check(L, shs_pool_fork(check_pool(L), shs_lua_be_worker, L));
  return 0;
}

static int invitation(lua_State *L) {
  char text[SHS_POOL_INVITATION_ROOM];
  shs_lua_check(L, shs_pool_invite(check_pool(L), text));
  lua_pushstring(L, text);
  return 1;
}

/* spawn(handle, luajit, script). -E keeps LUA_INIT out of the workers. */
static int spawn_supervisor(lua_State *L) {
  const char *arguments[] = {shs_lua_check_string(L, 2, "luajit"), "-E", "-e", lua_tostring(L, 3),
                             NULL};
  shs_lua_check(L, shs_pool_spawn(check_pool(L), arguments));
  return 0;
}

/* Queues the values from `first` to `last`, for which no values make a job that does nothing. */
static struct shs_job *queue_job(lua_State *L, uint32_t worker, int first, int last) {
  struct shs_job *job = NULL;
  int status = 0;
  for (int attempt = 0; attempt == 0 || (attempt == 1 && shs_lua_collect_for(L, status));
       attempt++) {
    struct shs_pool_message message = {0};
    if (first <= last)
      message = encode(L, first, last - first + 1, "fn");
    status = shs_pool_submit(check_pool(L), worker, &message, &job);
    if (status == 0)
      return job;
  }
  shs_lua_raise(L, "%s", shs_error_message());
}

static void set_constant(lua_State *L, int table, int key, int value) {
  lua_pushvalue(L, lua_upvalueindex(key));
  lua_pushvalue(L, value);
  lua_rawset(L, table);
}

static void enrol_future(lua_State *L, int future, struct shs_job *job) {
  lua_pushvalue(L, lua_upvalueindex(KEY_JOB));
  lua_pushlightuserdata(L, job);
  lua_rawset(L, future);
  lua_getfenv(L, 1);
  lua_pushnumber(L, (lua_Number)shs_pool_number(job));
  lua_pushvalue(L, future);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

/* submit(handle, blank future, worker or 0, fn, ...) */
static int submit(lua_State *L) {
  enrol_future(L, 2, queue_job(L, (uint32_t)lua_tointeger(L, 3), 4, lua_gettop(L)));
  return 0;
}

/* Pushes a result's values, or the text that stands for them, and gives the future's new state. */
static const char *push_values(lua_State *L, struct shs_result *result) {
  static const char *const states[] = {
      [SHS_JOB_RETURNED] = "done",     [SHS_JOB_RAISED] = "error",
      [SHS_JOB_UNDELIVERED] = "error", [SHS_JOB_DIED] = "died",
      [SHS_JOB_TIMED_OUT] = "timeout", [SHS_JOB_CANCELLED] = "cancelled"};
  const struct shs_delivery *message = &result->message;
  struct shs_descriptors descriptors = {result->descriptors.fds, result->descriptors.count, 0};
  if (result->outcome > SHS_JOB_RAISED) {
    lua_pushlstring(L, message->bytes, message->length);
  } else if (shs_lua_decode(L, message->bytes, message->length, true, &descriptors) < 0) {
    lua_pushfstring(L, "the result could not be decoded: %s", shs_error_message());
    shs_message_discard(message->bytes, message->length);
    result->outcome = SHS_JOB_UNDELIVERED;
  }
  shs_pool_release_result(result);
  return states[result->outcome];
}

static void make_due(lua_State *L, int future) {
  lua_pushvalue(L, lua_upvalueindex(KEY_CALLBACKS));
  lua_rawget(L, future);
  if (!lua_isnil(L, -1)) {
    lua_getfenv(L, 1);
    lua_getfield(L, -1, "due");
    lua_pushvalue(L, future);
    lua_rawseti(L, -2, (int)lua_objlen(L, -2) + 1);
  }
}

/* Moves the values above `future` into it. */
static void settle(lua_State *L, int future, const struct shs_result *result, const char *state) {
  int count = lua_gettop(L) - future;
  for (int i = count; i > 0; i--)
    lua_rawseti(L, future, i);
  lua_pushinteger(L, count);
  set_constant(L, future, KEY_COUNT, future + 1);
  if (result->outcome == SHS_JOB_RETURNED) {
    set_constant(L, future, KEY_STATE, lua_upvalueindex(DONE));
  } else {
    lua_pushinteger(L, result->worker);
    lua_setfield(L, future, "worker");
    lua_pushstring(L, state);
    lua_setfield(L, future, "state");
  }
  make_due(L, future);
  lua_settop(L, future);
}

/* Pushes the future of a job and returns true, unless it was cancelled. Either way the future has
 * no job any more, so a finalizer that cancels it while its values are decoded does no harm. */
static bool take_future(lua_State *L, uint64_t number) {
  lua_getfenv(L, 1);
  lua_pushnumber(L, (lua_Number)number);
  lua_rawget(L, -2);
  lua_pushnumber(L, (lua_Number)number);
  lua_pushnil(L);
  lua_rawset(L, -4);
  lua_replace(L, -2);
  if (lua_isnil(L, -1))
    return false;
  lua_pushvalue(L, lua_upvalueindex(KEY_JOB));
  lua_pushnil(L);
  lua_rawset(L, -3);
  return true;
}

/* collect(handle): settles the futures of finished jobs, and gives how many. */
static int collect(lua_State *L) {
  struct shs_result result;
  lua_Number count = 0;
  shs_pool_hush(check_pool(L));
  while (shs_pool_collect(check_pool(L), &result)) {
    lua_settop(L, 1);
    if (take_future(L, result.number)) {
      settle(L, 2, &result, push_values(L, &result));
      count++;
    } else {
      if (result.outcome <= SHS_JOB_RAISED)
        shs_message_discard(result.message.bytes, result.message.length);
      shs_pool_release_result(&result);
    }
  }
  lua_pushnumber(L, count);
  return 1;
}

/* call(handle, blank future, fn, ...): true and the results of a job that is alone in the pool and
 * returns before any signal. Otherwise nothing, and the future now stands for the job. */
static int call(lua_State *L) {
  int last = lua_gettop(L);
  shs_lua_collect_ahead(L);
  struct shs_job *job = queue_job(L, 0, 3, last);
  struct shs_pool *pool = check_pool(L);
  struct shs_result result;
  if (shs_pool_outstanding(pool) > 1 || shs_pool_wait(pool, SHS_FOREVER) < 0 ||
      !shs_pool_collect(pool, &result)) {
    enrol_future(L, 2, job);
    return 0;
  }
  shs_pool_hush(pool);
  lua_pushboolean(L, true);
  const char *state = push_values(L, &result);
  if (result.outcome == SHS_JOB_RETURNED)
    return lua_gettop(L) - last;
  lua_pushvalue(L, 2);
  lua_replace(L, last + 1);
  settle(L, last + 1, &result, state);
  return 0;
}

static struct shs_job *job_of_future(lua_State *L) {
  check_pool(L);
  lua_getfield(L, 2, "job");
  return lua_touserdata(L, -1);
}

/* is_waiting(handle, future) */
static int is_waiting(lua_State *L) {
  check_pool(L);
  struct shs_job *job = job_of_future(L);
  lua_pushboolean(L, job != NULL && shs_pool_is_waiting(job));
  return 1;
}

static void settle_as_cancelled(lua_State *L, uint64_t number) {
  take_future(L, number);
  int future = lua_gettop(L);
  lua_pushliteral(L, "the job was cancelled");
  settle(L, future, &(struct shs_result){.outcome = SHS_JOB_CANCELLED}, "cancelled");
}

/* withdraw(handle, future): cancels a job only if it has not started. */
static int withdraw(lua_State *L) {
  struct shs_job *job = job_of_future(L);
  uint64_t number = job != NULL ? shs_pool_number(job) : 0;
  if (job != NULL && shs_pool_withdraw(check_pool(L), job))
    settle_as_cancelled(L, number);
  return 0;
}

/* cancel(handle, future, kills): whether it was pending. */
static int cancel(lua_State *L) {
  struct shs_job *job = job_of_future(L);
  if (job != NULL) {
    uint64_t number = shs_pool_number(job);
    if (!shs_pool_withdraw(check_pool(L), job) && lua_toboolean(L, 3))
      shs_pool_doom(check_pool(L), job);
    settle_as_cancelled(L, number);
  }
  lua_pushboolean(L, job != NULL);
  return 1;
}

/* wait(handle, deadline): false once that has passed. */
static int wait(lua_State *L) {
  lua_Number deadline = lua_tonumber(L, 2);
  int status = shs_pool_wait(check_pool(L), deadline < 9e18 ? (int64_t)deadline : SHS_FOREVER);
  lua_pushboolean(L, status != -ETIMEDOUT &&
                         (deadline >= 9e18 || (lua_Number)shs_os_now() < deadline));
  return 1;
}

static int deadline(lua_State *L) {
  lua_pushnumber(L, (lua_Number)shs_lua_check_deadline(L, 1, "timeout"));
  return 1;
}

static int outstanding(lua_State *L) {
  lua_pushnumber(L, (lua_Number)shs_pool_outstanding(check_pool(L)));
  return 1;
}

static int descriptor(lua_State *L) {
  int fd = shs_pool_descriptor(check_pool(L));
  shs_lua_check(L, fd);
  lua_pushinteger(L, fd);
  return 1;
}

static int ring(lua_State *L) {
  shs_pool_ring(check_pool(L));
  return 0;
}

static int hush(lua_State *L) {
  shs_pool_hush_if_idle(check_pool(L));
  return 0;
}

static int pid(lua_State *L) {
  lua_pushinteger(L, shs_pool_pid(check_pool(L), (uint32_t)lua_tointeger(L, 2)));
  return 1;
}

static int stop(lua_State *L) {
  shs_pool_stop(check_pool(L), lua_toboolean(L, 2));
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
                                       {"submit", submit},
                                       {"call", call},
                                       {"collect", collect},
                                       {"cancel", cancel},
                                       {"withdraw", withdraw},
                                       {"is_waiting", is_waiting},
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
  for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
    lua_pushstring(L, constants[i]);
  luaL_setfuncs(L, functions, DONE);
  return 1;
}
