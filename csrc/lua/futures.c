/* Submitting jobs and settling their futures.
 *
 * This is done here and not in Lua, where Ctrl-C can raise between any two instructions and would
 * lose a result for good. A handle's environment has the pending futures by job number, and the
 * list `due` of settled ones whose callbacks have yet to run. */
#include "core/error.h"
#include "core/message.h"
#include "lua/pool.h"
#include "lua/state.h"
#include "os/system.h"

/* Keys and values that every job uses are upvalues, so that they are not hashed each time. */
enum { KEY_STATE = 1, KEY_JOB, KEY_COUNT, KEY_CALLBACKS, DONE };
static const char *const constants[] = {"state", "job", "count", "callbacks", "done"};

/* Queues the values from `first` to `last`, for which no values make a job that does nothing. */
static struct shs_job *queue_job(lua_State *L, uint32_t worker, int first, int last) {
  struct shs_job *job = NULL;
  int status = 0;
  for (int attempt = 0; attempt == 0 || (attempt == 1 && shs_lua_collect_for(L, status));
       attempt++) {
    struct shs_pool_message message = {0};
    if (first <= last)
      message = shs_lua_encode_job(L, first, last - first + 1, "fn");
    status = shs_pool_submit(shs_lua_check_pool(L), worker, &message, &job);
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
  shs_pool_hush(shs_lua_check_pool(L));
  while (shs_pool_collect(shs_lua_check_pool(L), &result)) {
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
  struct shs_job *job = queue_job(L, 0, 3, last);
  struct shs_pool *pool = shs_lua_check_pool(L);
  struct shs_result result;
  if (shs_lua_can_collect_ahead(L)) {
    enrol_future(L, 2, job);
    shs_lua_collect_ahead(L);
    return 0;
  }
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
  shs_lua_check_pool(L);
  lua_getfield(L, 2, "job");
  return lua_touserdata(L, -1);
}

/* is_waiting(handle, future) */
static int is_waiting(lua_State *L) {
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
  if (job != NULL && shs_pool_withdraw(shs_lua_check_pool(L), job))
    settle_as_cancelled(L, number);
  return 0;
}

/* cancel(handle, future, kills): whether it was pending. */
static int cancel(lua_State *L) {
  struct shs_job *job = job_of_future(L);
  if (job != NULL) {
    uint64_t number = shs_pool_number(job);
    if (!shs_pool_withdraw(shs_lua_check_pool(L), job) && lua_toboolean(L, 3))
      shs_pool_doom(shs_lua_check_pool(L), job);
    settle_as_cancelled(L, number);
  }
  lua_pushboolean(L, job != NULL);
  return 1;
}

void shs_lua_register_futures(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"submit", submit}, {"call", call},         {"collect", collect},
      {"cancel", cancel}, {"withdraw", withdraw}, {"is_waiting", is_waiting},
      {NULL, NULL},
  };
  for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
    lua_pushstring(L, constants[i]);
  luaL_setfuncs(L, functions, DONE);
}
