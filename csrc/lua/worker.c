/* A worker's life in a Lua state: init, then jobs, and collecting garbage in between. */
#include "core/error.h"
#include "core/escrow.h"
#include "core/message.h"
#include "lua/pool.h"
#include "lua/state.h"
#include "os/process.h"
#include "os/system.h"

/* A worker is idle, and lets go of finished jobs' storages, after sleeping this long. */
#define IDLE_TIME (5 * SHS_MILLISECOND)
/* It also rests this many times as long as the last collection took. */
#define REST_PER_COLLECTION 4
/* The cycle under way may have marked them already, and finalizers may free more. */
#define CYCLES_TO_TIDY 3
#define KIBIBYTES_PER_STEP 64

struct service {
  struct shs_worker *worker;
  struct shs_delivery job;
  struct shs_descriptors descriptors;
  bool has_answered;
  int cycles_left;
  int64_t counted_when_tidy, collecting_time, rest;
};

/* The process's one worker. A pool made in a job has workers that set it anew. */
static struct service *serving;

/* What stays at the bottom of the stack of shs_lua_serve. */
enum { MODULE = 1, ON_ERROR, RUN_JOB };

static void encode_result(lua_State *L, int first, const char *name, struct shs_encoded *encoded) {
  struct shs_encoding encoding = {
      .custody = shs_worker_custody(serving->worker), .functions = true, .name = name};
  encoding.custody.descriptors = &serving->descriptors;
  serving->descriptors.count = 0;
  shs_lua_encode(L, first, lua_gettop(L) - first + 1, &encoding, encoded);
  if (serving->descriptors.count == 0 ||
      shs_worker_send_descriptors(serving->worker, &serving->descriptors) == 0)
    return;
  /* The caller has many to collect. It can still fetch these while this worker lives. */
  shs_message_discard(encoded->bytes, encoded->length);
  encoding.custody.descriptors = NULL;
  shs_lua_encode(L, first, lua_gettop(L) - first + 1, &encoding, encoded);
}

static int answer(lua_State *L, enum shs_outcome outcome, const char *name) {
  struct shs_encoded encoded;
  encode_result(L, 1, name, &encoded);
  if (encoded.memory_count > 0)
    serving->cycles_left = CYCLES_TO_TIDY;
  serving->has_answered = true;
  shs_worker_finish(serving->worker, outcome, encoded.bytes, encoded.length);
  lua_settop(L, 0);
  if (encoded.memory_count > 0 && shs_lua_can_collect_ahead(L))
    shs_lua_collect_ahead(L);
  return 0;
}

static int push_job(lua_State *L, const char *what) {
  const struct shs_delivery *job = &serving->job;
  int count = shs_lua_decode(L, job->bytes, job->length, true, NULL);
  shs_delivery_release(&serving->job);
  if (count < 0)
    luaL_error(L, "%s could not be decoded: %s", what, shs_error_message());
  return count;
}

static int run_job(lua_State *L) {
  if (serving->job.length > 0)
    lua_call(L, push_job(L, "the job") - 1, LUA_MULTRET);
  return answer(L, SHS_JOB_RETURNED, "result");
}

static int run_init(lua_State *L) {
  if (shs_worker_begin_init(serving->worker, &serving->job) < 0)
    luaL_error(L, "%s", shs_error_message());
  if (serving->job.length > 0) {
    push_job(L, "init");
    lua_pushinteger(L, shs_worker_identity(serving->worker).id);
    lua_call(L, 1, 0);
  }
  return 0;
}

static int send_error(lua_State *L) {
  return answer(L, SHS_JOB_RAISED, "error");
}

/* Answers with the first of the module's accounts of the error on top that can be sent. */
static void report_error(lua_State *L, bool in_init) {
  int error = lua_gettop(L);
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
    shs_worker_finish(serving->worker, SHS_JOB_UNDELIVERED,
                      "the job failed, and there was no memory to say why", 0);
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
  serving->counted_when_tidy = shs_usage.counted;
  serving->rest = REST_PER_COLLECTION * serving->collecting_time;
  serving->collecting_time = 0;
}

static bool take_job(lua_State *L) {
  if (atomic_load_explicit(&shs_usage.counted, memory_order_relaxed) != serving->counted_when_tidy)
    serving->cycles_left = CYCLES_TO_TIDY;
  int64_t patience = serving->rest > IDLE_TIME ? serving->rest : IDLE_TIME;
  int64_t deadline = serving->cycles_left > 0 ? -patience : SHS_FOREVER;
  int status;
  while ((status = shs_worker_take(serving->worker, deadline, &serving->job)) == -ETIMEDOUT) {
    if (serving->cycles_left > 0)
      tidy_a_little(L);
    deadline = serving->cycles_left > 0 ? 0 : SHS_FOREVER;
  }
  serving->has_answered = false;
  if (status == 0 && shs_worker_job_has_memories(serving->worker))
    serving->cycles_left = CYCLES_TO_TIDY;
  return status == 0;
}

void shs_lua_serve(lua_State *L, struct shs_worker *worker) {
  struct service service = {.worker = worker};
  serving = &service;
  lua_getfield(L, MODULE, "on_error");
  lua_pushcfunction(L, run_job);
  serving->counted_when_tidy = shs_usage.counted;
  lua_pushcfunction(L, run_init);
  bool is_broken = lua_pcall(L, 0, 0, ON_ERROR) != 0;
  shs_delivery_release(&serving->job);
  shs_os_flush_output();
  shs_worker_end_init(serving->worker, !is_broken);
  while (take_job(L)) {
    if (!is_broken)
      lua_pushvalue(L, RUN_JOB);
    if (is_broken || lua_pcall(L, 0, 0, ON_ERROR) != 0) {
      report_error(L, is_broken);
      lua_settop(L, RUN_JOB);
    }
  }
  serving = NULL;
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

SHS_LUA_MODULE(worker) {
  static const luaL_Reg functions[] = {{"is_boundary", is_boundary}, {NULL, NULL}};
  static const struct shs_ffi_function fast[] = {SHS_FFI(void, restart_clock, (void)),
                                                 {NULL, NULL, NULL}};
  shs_lua_push_ffi(L, fast);
  luaL_register(L, NULL, functions);
  return 1;
}
