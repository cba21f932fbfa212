/* Submitting jobs, and settling their futures: giving each its values and its final state.
 *
 * This is done in C because Ctrl-C can raise between any two instructions of Lua, which would lose
 * a result for good. A pool's handle has an environment table, with the pending futures by job
 * number, and the list `due` of settled futures whose callbacks have yet to run. */
#include "core/base/error.h"
#include "lua/base/interrupt.h"
#include "lua/base/state.h"
#include "lua/pool/pool.h"

/* The field names and the function that every job needs are upvalues, so that they are not hashed
 * or allocated each time. */
enum { KEY_STATE = 1, KEY_JOB, KEY_COUNT, KEY_CALLBACKS, KEY_MEMBERS, KEY_DUE, DONE, PUSH_VALUES };
static const char *const constants[] = {"state",   "job", "count", "callbacks",
                                        "members", "due", "done"};

/* Pops a value into a field of a table. */
static void set_field(lua_State *L, int table, int key) {
  SHS_ASSERT(table > 0 && lua_isstring(L, lua_upvalueindex(key)));
  lua_pushvalue(L, lua_upvalueindex(key));
  lua_insert(L, -2);
  lua_rawset(L, table);
}

static void push_field(lua_State *L, int table, int key) {
  lua_pushvalue(L, lua_upvalueindex(key));
  lua_rawget(L, table < 0 ? table - 1 : table);
}

/* Sets which future waits for a job: the one at an index, or none for 0. */
static void set_future(lua_State *L, uint64_t number, int future) {
  lua_getfenv(L, 1);
  lua_pushnumber(L, (lua_Number)number);
  if (future != 0)
    lua_pushvalue(L, future);
  else
    lua_pushnil(L);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

/* Submitting */

const struct shs_outgoing *shs_lua_encode_job(lua_State *L, int first, int count,
                                              const char *first_name, struct shs_prefix *prefix) {
  struct shs_encoding encoding = {.functions = true,
                                  .calls_first = true,
                                  .first_name = first_name,
                                  .name = "argument",
                                  .prefix = prefix};
  return shs_lua_encode(L, first, count, &encoding);
}

/* The arguments of `submit` and `call`. */
enum { FUTURE = 2, WORKER, PRIORITY, TIME_LIMIT, PREFIX, FUNCTION };

/* With `enrols`, the future is entered in the table of pending ones before the job is queued. That
 * may raise for lack of memory, and the job must not run in that case. */
static int try_to_queue(lua_State *L, bool enrols, struct shs_job **job) {
  static const struct shs_outgoing nothing;
  int count = lua_gettop(L) - PREFIX;
  const struct shs_outgoing *message =
      count > 0 ? shs_lua_encode_job(L, FUNCTION, count, "fn", lua_touserdata(L, PREFIX))
                : &nothing;
  struct shs_pool *pool = shs_lua_check_pool(L);
  if (enrols)
    set_future(L, shs_pool_next_number(pool), FUTURE);
  struct shs_job_settings settings = {.worker = (uint32_t)lua_tointeger(L, WORKER),
                                      .priority = shs_lua_priority(L, PRIORITY),
                                      .time_limit = shs_lua_time_limit(L, TIME_LIMIT)};
  int status = shs_pool_submit(pool, &settings, message, job);
  if (status < 0) {
    shs_outgoing_abort(message);
    set_future(L, shs_pool_next_number(pool), 0);
  }
  return status;
}

static struct shs_job *queue_job(lua_State *L, bool enrols) {
  struct shs_job *job = NULL;
  int status = try_to_queue(L, enrols, &job);
  if (status < 0 && shs_lua_collect_for(L, status))
    status = try_to_queue(L, enrols, &job);
  shs_lua_check(L, status);
  return job;
}

/* The field is there already, so this does not allocate. */
static void set_job(lua_State *L, struct shs_job *job) {
  lua_pushlightuserdata(L, job);
  set_field(L, FUTURE, KEY_JOB);
}

/* submit(handle, blank future, worker or 0, priority, timeout, prefix, fn, ...): the future. The
 * priority, timeout and prefix may be nil. If it raises, nothing was queued. With no `fn`, the job
 * does nothing. */
static int submit(lua_State *L) {
  set_job(L, queue_job(L, true));
  lua_settop(L, FUTURE);
  return 1;
}

/* Settling */

/* Pushes a result's values, or the text of its failure. */
static void push_values(lua_State *L, struct shs_result *result) {
  struct shs_incoming *message = &result->message;
  if (result->outcome > SHS_JOB_RAISED) {
    lua_pushlstring(L, message->bytes, message->length);
  } else if (message->length > 0 && shs_lua_decode(L, message, SHS_DECODE_FUNCTIONS) < 0) {
    shs_pool_fail_result(result, "the result could not be decoded");
    lua_pushlstring(L, message->bytes, message->length);
  }
}

static int push_values_of(lua_State *L) {
  struct shs_result *result = lua_touserdata(L, 1);
  lua_pop(L, 1);
  push_values(L, result);
  return lua_gettop(L);
}

static void make_due(lua_State *L, int future) {
  push_field(L, future, KEY_CALLBACKS);
  bool has_callbacks = lua_toboolean(L, -1);
  lua_pop(L, 1);
  if (!has_callbacks)
    return;
  lua_getfenv(L, 1);
  push_field(L, -1, KEY_DUE);
  lua_pushvalue(L, future);
  lua_rawseti(L, -2, (int)lua_objlen(L, -2) + 1);
  lua_pop(L, 2);
  shs_pool_set_readable(shs_lua_check_pool(L));
}

/* A pending future has its job's function at index 1. Only the place of its definition is kept, so
 * that a failed future does not keep the function's upvalues alive. */
static void note_definition(lua_State *L, int future) {
  lua_Debug function;
  lua_rawgeti(L, future, 1);
  if (!lua_isfunction(L, -1)) {
    lua_pop(L, 1);
    return;
  }
  lua_getinfo(L, ">S", &function);
  if (function.linedefined < 0 || shs_lua_is_library_source(L, function.source))
    return;
  lua_pushfstring(L, "%s:%d", function.short_src, function.linedefined);
  lua_setfield(L, future, "defined_at");
}

/* Moves the values above `future` into it. Its state is set last, in a step that cannot raise. */
static void settle(lua_State *L, int future, enum shs_outcome outcome, uint32_t worker) {
  static const char *const states[] = {[SHS_JOB_RAISED] = "error",
                                       [SHS_JOB_UNDELIVERED] = "error",
                                       [SHS_JOB_DIED] = "died",
                                       [SHS_JOB_TIMED_OUT] = "timeout",
                                       [SHS_JOB_CANCELLED] = "cancelled"};
  int count = lua_gettop(L) - future;
  if (outcome == SHS_JOB_DIED || outcome == SHS_JOB_TIMED_OUT)
    note_definition(L, future);
  if (count == 0)
    lua_pushnil(L); /* in place of the function */
  for (int i = lua_gettop(L) - future; i > 0; i--)
    lua_rawseti(L, future, i);
  lua_pushinteger(L, count);
  set_field(L, future, KEY_COUNT);
  if (outcome == SHS_JOB_RETURNED) {
    lua_pushvalue(L, lua_upvalueindex(DONE));
  } else {
    lua_pushinteger(L, worker);
    lua_setfield(L, future, "worker");
    lua_pushstring(L, states[outcome]);
  }
  make_due(L, future);
  set_field(L, future, KEY_STATE);
}

/* The future is on top. Its storages belong to no scope until they are handed out. */
void shs_lua_settle(lua_State *L, struct shs_result *result) {
  SHS_ASSERT(lua_istable(L, -1) &&
             lua_tocfunction(L, lua_upvalueindex(PUSH_VALUES)) == push_values_of);
  int future = lua_gettop(L);
  if (result->message.length > 0) {
    lua_pushvalue(L, lua_upvalueindex(PUSH_VALUES));
    lua_pushlightuserdata(L, result);
    shs_lua_call_apart(L, 1);
    lua_pushvalue(L, future + 1);
    lua_remove(L, future + 1);
    set_field(L, future, KEY_MEMBERS);
  }
  settle(L, future, result->outcome, result->worker);
}

/* A result that is being read. */
struct reading {
  struct shs_pool *pool;
  struct shs_result *result;
};

/* Cleanup handlers, which also run when the reading is interrupted. */
static void put_back_if_unread(struct reading *reading) {
  if (reading->result != NULL)
    shs_pool_put_back(reading->pool, reading->result);
}

static void commit_in_any_case(struct reading *reading) {
  shs_pool_commit(reading->pool, reading->result);
}

/* Settles the future of a result, and returns whether there still was one. The future is detached
 * from its job first, so a finalizer that cancels it during the decoding does no harm. */
static bool deliver(lua_State *L, struct shs_pool *pool, struct shs_result *result) {
  struct reading reading __attribute__((cleanup(put_back_if_unread))) = {pool, result};
  lua_getfenv(L, 1);
  lua_pushnumber(L, (lua_Number)result->number);
  lua_rawget(L, -2);
  bool has_future = !lua_isnil(L, -1);
  if (has_future) {
    lua_pushnil(L);
    set_field(L, lua_gettop(L) - 1, KEY_JOB);
    shs_lua_settle(L, result);
    set_future(L, result->number, 0);
  }
  lua_pop(L, 2);
  reading.result = NULL;
  shs_pool_commit(pool, result);
  return has_future;
}

static bool has_due_callbacks(lua_State *L) {
  lua_getfenv(L, 1);
  push_field(L, -1, KEY_DUE);
  bool has_any = lua_objlen(L, -1) > 0;
  lua_pop(L, 2);
  return has_any;
}

int shs_lua_collect(lua_State *L) {
  struct shs_pool *pool = shs_lua_check_pool(L);
  if (!shs_pool_is_watched(pool) || !has_due_callbacks(L))
    shs_pool_clear_readable(pool);
  struct shs_result *result = NULL;
  int count = 0, status;
  while ((status = shs_pool_collect(shs_lua_check_pool(L), &result)) > 0)
    count += deliver(L, pool, result);
  shs_lua_check(L, status);
  return count;
}

/* collect(handle): settles the futures of finished jobs, and gives how many. */
static int collect(lua_State *L) {
  lua_pushinteger(L, shs_lua_collect(L));
  return 1;
}

/* Only a call that needs its future pays for this. The slot is there already, so it cannot raise.
 */
static void note_function(lua_State *L) {
  lua_pushvalue(L, FUNCTION);
  lua_rawseti(L, FUTURE, 1);
}

/* This result has no future through which it could be asked for again, so it is dropped if the
 * decoding is interrupted. */
static int return_result(lua_State *L, struct shs_pool *pool, struct shs_result *result) {
  struct reading reading __attribute__((cleanup(commit_in_any_case), unused)) = {pool, result};
  if (result->outcome != SHS_JOB_RETURNED)
    note_function(L);
  lua_settop(L, FUTURE);
  lua_pushboolean(L, true);
  push_values(L, result);
  if (result->outcome == SHS_JOB_RETURNED)
    return lua_gettop(L) - FUTURE;
  lua_remove(L, FUTURE + 1);
  settle(L, FUTURE, result->outcome, result->worker);
  return 0;
}

/* call(as submit): the quick path of pool:call. If the job is the pool's only one, and returns
 * before any signal arrives, this gives true and its results. Otherwise it gives nothing, and the
 * caller uses the future. */
static int call(lua_State *L) {
  struct shs_job *job = queue_job(L, false);
  struct shs_pool *pool = shs_lua_check_pool(L);
  struct shs_result *result = NULL;
  if (shs_pool_outstanding(pool) == 1 && !shs_lua_is_collection_due(L) &&
      shs_pool_wait(pool, SHS_FOREVER) == 0 && shs_pool_collect(pool, &result) > 0) {
    shs_pool_clear_readable(pool);
    return return_result(L, pool, result);
  }
  set_future(L, shs_pool_number(job), FUTURE);
  set_job(L, job);
  note_function(L);
  shs_lua_pace(L); /* collects now if that is due, while the worker is busy */
  return 0;
}

/* add_callback(handle, future, function or coroutine): the future, which has a list for it already.
 */
static int add_callback(lua_State *L) {
  shs_lua_check_pool(L);
  push_field(L, FUTURE, KEY_STATE);
  if (strcmp(lua_tostring(L, -1), "pending") != 0)
    make_due(L, FUTURE);
  push_field(L, FUTURE, KEY_CALLBACKS);
  lua_pushvalue(L, 3);
  lua_rawseti(L, -2, (int)lua_objlen(L, -2) + 1);
  lua_settop(L, FUTURE);
  return 1;
}

/* Cancelling */

static struct shs_job *job_of_future(lua_State *L) {
  shs_lua_check_pool(L);
  push_field(L, FUTURE, KEY_JOB);
  struct shs_job *job = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return job;
}

/* is_waiting(handle, future) */
static int is_waiting(lua_State *L) {
  struct shs_job *job = job_of_future(L);
  lua_pushboolean(L, job != NULL && shs_pool_is_waiting(job));
  return 1;
}

/* cancel(handle, future, how): whether it did. `how` is "waiting" for only a job that has not
 * started, "any", or "kill". All that can raise or run a finalizer comes before the job is touched.
 */
static int cancel(lua_State *L) {
  const char *how = lua_tostring(L, 3);
  lua_settop(L, 3);
  lua_rawgeti(L, FUTURE, 1);
  lua_pushliteral(L, "cancelled");
  lua_pushliteral(L, "the job was cancelled");
  struct shs_job *job = job_of_future(L);
  if (job == NULL)
    return 0;
  lua_rawseti(L, FUTURE, 1);
  uint64_t number = shs_pool_number(job);
  struct shs_pool *pool = shs_lua_check_pool(L);
  if (strcmp(how, "waiting") != 0) {
    make_due(L, FUTURE);
    if (!shs_pool_withdraw(pool, job))
      shs_pool_cancel(pool, job, strcmp(how, "kill") == 0);
  } else if (!shs_pool_withdraw(pool, job)) {
    lua_pop(L, 1);
    lua_rawseti(L, FUTURE, 1); /* the job's function again */
    return 0;
  }
  set_field(L, FUTURE, KEY_STATE);
  lua_pushnil(L);
  set_field(L, FUTURE, KEY_JOB);
  set_future(L, number, 0);
  lua_pushboolean(L, true);
  return 1;
}

const luaL_Reg shs_lua_future_functions[] = {
    {"submit", submit},
    {"call", call},
    {"collect", collect},
    {"cancel", cancel},
    {"add_callback", add_callback},
    {"is_waiting", is_waiting},
    {NULL, NULL},
};

void shs_lua_register_for_futures(lua_State *L, const luaL_Reg *functions) {
  for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
    lua_pushstring(L, constants[i]);
  lua_pushcfunction(L, push_values_of);
  luaL_setfuncs(L, functions, PUSH_VALUES);
}
