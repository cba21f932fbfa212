/* The caller's side of parallel_for. It makes no future unless a range fails. */
#include "lua/base/interrupt.h"
#include "lua/pool/pool.h"

/* The arguments of `parallel_for`, after the handle. */
enum { COUNT = 2, PRIORITY, TIME_LIMIT, JOINS, FUNCTION };

struct running_loop {
  struct shs_pool *pool;
  struct shs_loop *loop;
};

/* A cleanup handler, so that an interrupted call leaves no ranges queued. */
static void end_loop(struct running_loop *running) {
  shs_loop_end(running->pool, running->loop);
}

static int try_to_start(lua_State *L, struct shs_loop **loop) {
  struct shs_loop_settings settings = {.n = (int64_t)lua_tonumber(L, COUNT),
                                       .priority = shs_lua_priority(L, PRIORITY),
                                       .time_limit = shs_lua_time_limit(L, TIME_LIMIT),
                                       .joins = lua_toboolean(L, JOINS)};
  const struct shs_outgoing *message =
      shs_lua_encode_job(L, FUNCTION, lua_gettop(L) - JOINS, "fn", NULL);
  int status = shs_loop_start(shs_lua_check_pool(L), &settings, message, loop);
  if (status < 0)
    shs_outgoing_abort(message);
  return status;
}

/* Returns false, with the error on the stack, if `fn` raised. */
static bool run_ranges(lua_State *L, const struct running_loop *running) {
  int last = lua_gettop(L);
  luaL_checkstack(L, last + LUA_MINSTACK, "too many arguments");
  shs_lua_push_handler(L);
  for (struct shs_range range; shs_loop_take(running->pool, running->loop, &range);) {
    lua_pushvalue(L, FUNCTION);
    lua_pushnumber(L, (lua_Number)range.first);
    lua_pushnumber(L, (lua_Number)range.last);
    for (int i = FUNCTION + 1; i <= last; i++)
      lua_pushvalue(L, i);
    enum shs_call_status status = shs_lua_protect_with(L, last + 1, last - FUNCTION + 2, 0);
    if (status == SHS_INTERRUPTED)
      shs_lua_rethrow(L, status);
    if (status == SHS_RAISED) {
      shs_loop_stop(running->pool, running->loop);
      return false;
    }
  }
  return true;
}

static void await_ranges(lua_State *L, const struct running_loop *running) {
  for (;;) {
    shs_lua_collect(L);
    if (shs_loop_is_over(running->pool, running->loop))
      return;
    shs_pool_wait(running->pool, SHS_FOREVER);
    shs_lua_run_hook(L);
  }
}

int shs_lua_parallel_for(lua_State *L) {
  struct shs_loop *loop = NULL;
  int status = try_to_start(L, &loop);
  if (status < 0 && shs_lua_collect_for(L, status))
    status = try_to_start(L, &loop);
  shs_lua_check(L, status);
  struct running_loop running __attribute__((cleanup(end_loop))) = {shs_lua_check_pool(L), loop};
  bool has_returned = !lua_toboolean(L, JOINS) || run_ranges(L, &running);
  await_ranges(L, &running);
  if (!has_returned)
    shs_lua_rethrow(L, SHS_RAISED);
  if (shs_loop_failure(loop) == NULL)
    return 0;
  lua_newtable(L);
  lua_pushvalue(L, FUNCTION);
  lua_rawseti(L, -2, 1);
  shs_lua_settle(L, shs_loop_failure(loop));
  return 1;
}
