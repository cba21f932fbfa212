/* A worker's life in a Lua state: init, then jobs, and collecting garbage in between.
 *
 * A finished job's storages stay allocated until the worker's collector frees them, and an idle
 * worker allocates nothing that would start it. So a worker that may have such garbage tidies: once
 * it has been idle for a while it runs a few collection cycles, in small steps. It also does so at
 * once when another process is short of memory. */
#include "core/base/error.h"
#include "core/memory/escrow.h"
#include "lua/base/scope.h"
#include "lua/base/state.h"
#include "lua/pool/pool.h"
#include "os/process.h"
#include "os/system.h"

/* A worker starts to tidy after sleeping this long. */
#define IDLE_TIME (5 * SHS_MILLISECOND)
/* Or after this many times the length of its last tidying, if that is longer. */
#define REST_PER_COLLECTION 4
/* One cycle may be half done, the next finds the garbage, and its finalizers may make more. */
#define CYCLES_TO_TIDY 3
#define KIBIBYTES_PER_STEP 64

struct service {
  struct shs_worker *worker;
  struct shs_incoming job;
  struct shs_descriptors descriptors;
  bool is_scoped, has_answered, may_have_garbage;
  int scope; /* the depth of the job's, or 0 */
  int cycles_left;
  int64_t bytes_when_tidy, collecting_time, rest;
};

/* The worker that this process is, or NULL. The workers of a pool that a job makes overwrite it. */
static struct service *serving;

/* What stays at the bottom of the stack of shs_lua_serve. */
enum { MODULE = 1, ON_ERROR, RUN_JOB };

static const struct shs_outgoing *encode_result(lua_State *L, const char *name) {
  static const struct shs_outgoing nothing;
  if (lua_gettop(L) == 0)
    return &nothing;
  struct shs_encoding encoding = {
      .custody = shs_worker_custody(serving->worker), .functions = true, .name = name};
  encoding.custody.descriptors = &serving->descriptors;
  serving->descriptors.count = 0;
  const struct shs_outgoing *result = shs_lua_encode(L, 1, lua_gettop(L), &encoding);
  if (serving->descriptors.count == 0 ||
      shs_worker_send_descriptors(serving->worker, &serving->descriptors) == 0)
    return result;
  /* The socket is full of descriptors. The caller can fetch these itself while this worker
   * lives. */
  shs_outgoing_abort(result);
  encoding.custody.descriptors = NULL;
  return shs_lua_encode(L, 1, lua_gettop(L), &encoding);
}

/* Ends the job, with the values on the stack as its results or its error. */
static int answer(lua_State *L, enum shs_outcome outcome, const char *name) {
  const struct shs_outgoing *result = encode_result(L, name);
  bool has_memories = result->memory_count > 0;
  serving->has_answered = true;
  shs_worker_finish(serving->worker, outcome, result);
  lua_settop(L, 0);
  serving->may_have_garbage |= has_memories;
  if (has_memories && !serving->is_scoped)
    shs_lua_pace(L); /* collects now if that is due, while the caller is busy */
  return 0;
}

/* Pushes a message's function and arguments, and returns how many values that is. */
static int push_call(lua_State *L, struct shs_incoming *message, const char *what) {
  int count = shs_lua_decode(L, message, SHS_DECODE_JOB);
  shs_incoming_commit(message);
  if (count < 0)
    luaL_error(L, "%s could not be decoded: %s", what, shs_error_message());
  return count;
}

/* An update is a call that returns a function. This makes the call, and leaves that on top. */
static void begin_update(lua_State *L) {
  struct shs_incoming message __attribute__((cleanup(shs_incoming_commit)));
  if (shs_worker_begin_update(serving->worker, &message) < 0)
    luaL_error(L, "%s", shs_error_message());
  lua_call(L, push_call(L, &message, "the reloaded modules") - 1, 1);
}

/* If an update raises, the job fails, and the next job tries it again. */
static void end_update(lua_State *L) {
  lua_call(L, 0, 0);
  shs_worker_end_update(serving->worker);
}

static void call_job(lua_State *L) {
  int count = push_call(L, &serving->job, "the job");
  struct shs_range range = shs_worker_range(serving->worker);
  if (range.first == 0) {
    lua_call(L, count - 1, LUA_MULTRET);
    return;
  }
  lua_pushnumber(L, (lua_Number)range.first);
  lua_insert(L, 2);
  lua_pushnumber(L, (lua_Number)range.last);
  lua_insert(L, 3);
  lua_call(L, count + 1, 0);
}

static int run_job(lua_State *L) {
  if (shs_worker_has_update(serving->worker)) {
    begin_update(L);
    end_update(L);
  }
  if (serving->is_scoped)
    serving->scope = shs_lua_open_scope(L);
  if (serving->job.length > 0)
    call_job(L);
  return answer(L, SHS_JOB_RETURNED, "result");
}

static int run_init(lua_State *L) {
  if (shs_worker_begin_init(serving->worker, &serving->job) < 0)
    luaL_error(L, "%s", shs_error_message());
  bool has_update = shs_worker_has_update(serving->worker);
  if (has_update)
    begin_update(L);
  if (serving->job.length > 0) {
    push_call(L, &serving->job, "init");
    lua_pushinteger(L, shs_worker_identity(serving->worker).id);
    lua_call(L, 1, 0);
  }
  if (has_update)
    end_update(L);
  return 0;
}

static int send_error(lua_State *L) {
  return answer(L, SHS_JOB_RAISED, "error");
}

/* Answers with the error on top: as the value that was raised if that can be sent, or else as
 * text. */
static void report_error(lua_State *L, bool in_init) {
  int error = lua_gettop(L);
  shs_incoming_commit(&serving->job);
  for (int attempt = 1; attempt <= 2 && !serving->has_answered; attempt++) {
    lua_pushcfunction(L, send_error);
    lua_getfield(L, MODULE, "account");
    lua_pushvalue(L, error);
    lua_pushboolean(L, in_init);
    lua_pushboolean(L, attempt == 1);
    if (lua_pcall(L, 3, LUA_MULTRET, 0) == 0)
      lua_pcall(L, lua_gettop(L) - error - 1, 0, 0);
    lua_settop(L, error);
  }
  if (!serving->has_answered)
    shs_worker_give_up(serving->worker, "the job failed, and there was no memory to say why");
}

/* Runs after the answer is sent, since the results or the error may be members of the job's
 * scope. */
static void end_scope(lua_State *L) {
  if (serving->scope != 0)
    shs_lua_close_scope(L, serving->scope);
  serving->scope = 0;
}

static int collect_a_little(lua_State *L) {
  /* A step would restart a collector that a job has stopped. */
  if (!lua_gc(L, LUA_GCISRUNNING, 0))
    serving->cycles_left = 0;
  else if (lua_gc(L, LUA_GCSTEP, KIBIBYTES_PER_STEP))
    serving->cycles_left--;
  return 0;
}

/* In small steps, so that a job which comes meanwhile does not wait. */
static void tidy_a_little(lua_State *L) {
  int64_t start = shs_os_now();
  if (lua_cpcall(L, collect_a_little, NULL) != 0)
    lua_pop(L, 1);
  serving->collecting_time += shs_os_now() - start;
  if (serving->cycles_left > 0)
    return;
  shs_escrow_poll();
  serving->bytes_when_tidy = shs_pacing_bytes();
  serving->rest = REST_PER_COLLECTION * serving->collecting_time;
  serving->collecting_time = 0;
  serving->may_have_garbage = false;
  shs_worker_note_tidy(serving->worker);
}

/* For when another process is short of memory, and waits for this one to free some. */
static void tidy_now(lua_State *L) {
  serving->cycles_left = CYCLES_TO_TIDY;
  while (serving->cycles_left > 0)
    tidy_a_little(L);
}

static void tidy_when_idle(lua_State *L) {
  if (serving->cycles_left == 0 && shs_lua_is_worth_collecting(L))
    serving->cycles_left = CYCLES_TO_TIDY;
  if (serving->cycles_left > 0)
    tidy_a_little(L);
}

static bool take_job(lua_State *L) {
  if (shs_pacing_bytes() != serving->bytes_when_tidy)
    serving->may_have_garbage = true;
  /* The last job may have made garbage that the cycles under way have passed over. */
  if (serving->cycles_left > 0)
    serving->cycles_left = CYCLES_TO_TIDY;
  int64_t delay = serving->rest > IDLE_TIME ? serving->rest : IDLE_TIME;
  int64_t deadline = serving->may_have_garbage ? -delay : SHS_FOREVER;
  int status;
  while ((status = shs_worker_take(serving->worker, deadline, &serving->job)) < 0) {
    if (status == -ENOBUFS)
      tidy_now(L);
    else if (status == -ETIMEDOUT)
      tidy_when_idle(L);
    else
      return false;
    deadline = serving->cycles_left > 0 ? 0 : SHS_FOREVER;
  }
  serving->has_answered = false;
  serving->may_have_garbage |= shs_worker_job_has_memories(serving->worker);
  return true;
}

void shs_lua_serve(lua_State *L, struct shs_worker *worker) {
  SHS_ASSERT(lua_gettop(L) == MODULE);
  struct service service = {.worker = worker, .is_scoped = shs_worker_identity(worker).scoped};
  serving = &service;
  shs_lua_forget_scopes(L);
  shs_lua_restart_pacing(L);
  lua_getfield(L, MODULE, "on_error");
  lua_pushcfunction(L, run_job);
  serving->bytes_when_tidy = shs_pacing_bytes();
  lua_pushcfunction(L, run_init);
  bool is_broken = lua_pcall(L, 0, 0, ON_ERROR) != 0;
  shs_incoming_commit(&serving->job);
  shs_os_flush_output();
  shs_worker_end_init(serving->worker, !is_broken);
  while (take_job(L)) {
    if (!is_broken)
      lua_pushvalue(L, RUN_JOB);
    if (is_broken || lua_pcall(L, 0, 0, ON_ERROR) != 0) {
      report_error(L, is_broken);
      lua_settop(L, RUN_JOB);
    }
    end_scope(L);
  }
  serving = NULL;
}

bool shs_lua_reclaim_as_worker(void) {
  if (serving != NULL)
    shs_worker_reclaim(serving->worker);
  return serving != NULL;
}

/* Whether a function is where a job's traceback ends. */
static int is_boundary(lua_State *L) {
  lua_CFunction function = lua_tocfunction(L, 1);
  lua_pushboolean(L, function == run_job || function == run_init);
  return 1;
}

static void restart_clock(void) {
  if (serving != NULL)
    shs_worker_restart_clock(serving->worker);
}

static bool is_cancelled(void) {
  return serving != NULL && shs_worker_is_cancelled(serving->worker);
}

SHS_LUA_MODULE(worker) {
  static const luaL_Reg functions[] = {{"is_boundary", is_boundary}, {NULL, NULL}};
  static const struct shs_ffi_function fast[] = {SHS_FFI(void, restart_clock, (void)),
                                                 SHS_FFI(bool, is_cancelled, (void)),
                                                 {NULL, NULL, NULL}};
  shs_lua_push_ffi(L, fast);
  luaL_register(L, NULL, functions);
  return 1;
}
