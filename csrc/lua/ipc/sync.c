/* Mutexes and conditions. */
#include "core/base/error.h"
#include "ipc/condition.h"
#include "ipc/mutex.h"
#include "lua/base/interrupt.h"
#include "lua/base/state.h"
#include "lua/ipc/content.h"

/* Functions that lock push the string for a dead owner at this index beforehand, since making it
 * afterwards could raise with the mutex held. */
#define OWNER_DIED 4

static void prepare_code(lua_State *L) {
  lua_settop(L, OWNER_DIED - 1);
  lua_pushliteral(L, "EOWNERDEAD");
}

static struct shs_storage *check_condition(lua_State *L) {
  return shs_lua_check_object(L, 1, SHS_CONDITION, "self");
}

static struct shs_storage *check_mutex(lua_State *L, int index) {
  return shs_lua_check_object(L, index, SHS_MUTEX, index == 1 ? "self" : "mutex");
}

/* 0, SHS_OWNER_DIED or -ETIMEDOUT. */
static int lock_through_signals(lua_State *L, int index, int64_t deadline) {
  struct shs_wait wait = {.deadline = deadline};
  int status;
  while ((status = shs_mutex_lock(check_mutex(L, index), &wait)) == -EINTR)
    shs_lua_run_hook(L);
  if (status != -ETIMEDOUT)
    shs_lua_check(L, status);
  return status;
}

static int push_locked(lua_State *L, int status) {
  lua_pushboolean(L, true);
  if (status != SHS_OWNER_DIED)
    return 1;
  lua_pushvalue(L, OWNER_DIED);
  return 2;
}

static int mutex_lock(lua_State *L) {
  prepare_code(L);
  int status = lock_through_signals(L, 1, shs_lua_check_deadline(L, 2, "timeout"));
  return status < 0 ? shs_lua_failure(L, status) : push_locked(L, status);
}

static int mutex_unlock(lua_State *L) {
  shs_lua_check(L, shs_mutex_unlock(check_mutex(L, 1)));
  return shs_lua_return_self(L);
}

static void check_callable(lua_State *L, int index) {
  if (lua_isfunction(L, index))
    return;
  if (!luaL_getmetafield(L, index, "__call"))
    shs_lua_refuse(L, index, "fn", "a function");
  lua_pop(L, 1);
}

/* In C, so that no hook can raise between the locking and the protected call. */
static int mutex_with(lua_State *L) {
  check_mutex(L, 1);
  check_callable(L, 2);
  if (lock_through_signals(L, 1, SHS_FOREVER) == SHS_OWNER_DIED) {
    (void)shs_mutex_unlock(check_mutex(L, 1));
    shs_lua_raise(L, "the mutex's last owner died holding it (EOWNERDEAD), so fn was not called");
  }
  struct shs_storage mutex = *check_mutex(L, 1); /* `fn` may release the original */
  shs_memory_retain(mutex.memory);
  enum shs_call_status called = shs_lua_protect(L, lua_gettop(L) - 2, LUA_MULTRET);
  int status = shs_mutex_unlock(&mutex);
  shs_storage_release(&mutex);
  if (called != SHS_RETURNED)
    shs_lua_rethrow(L, called);
  shs_lua_check(L, status);
  return lua_gettop(L) - 1;
}

/* Raises the interruption that ended a condition's wait. The caller expects to have the mutex
 * again, so this tries for it first, but only briefly, since Ctrl-C must not be held up. */
static void relock_and_rethrow(lua_State *L) {
  const struct shs_storage *mutex = lua_touserdata(L, 2);
  struct shs_wait wait = {.deadline = shs_os_now() + SHS_WAIT_SLICE};
  if (mutex->memory != NULL && shs_mutex_lock(mutex, &wait) == SHS_OWNER_DIED)
    shs_mutex_pass_on_death(mutex);
  shs_lua_rethrow(L, SHS_INTERRUPTED);
}

static int condition_wait(lua_State *L) {
  prepare_code(L);
  uint64_t serial = shs_condition_serial(check_condition(L));
  const struct shs_storage *mutex = check_mutex(L, 2);
  struct shs_wait wait = {.deadline = shs_lua_check_deadline(L, 3, "timeout")};
  shs_lua_check(L, shs_mutex_unlock(mutex));
  int status;
  while ((status = shs_condition_await(check_condition(L), serial, &wait)) == -EINTR)
    if (!shs_lua_try_hook(L))
      relock_and_rethrow(L);
  int locked = lock_through_signals(L, 2, SHS_FOREVER);
  /* A dead owner is reported in place of a timeout, since no later caller would be told. */
  if (status == 0 || locked == SHS_OWNER_DIED)
    return push_locked(L, locked);
  return shs_lua_failure(L, shs_wait_explain(-ETIMEDOUT, "the condition"));
}

static int condition_signal(lua_State *L) {
  shs_condition_signal(check_condition(L));
  return shs_lua_return_self(L);
}

static int condition_broadcast(lua_State *L) {
  shs_condition_broadcast(check_condition(L));
  return shs_lua_return_self(L);
}

static int make(const struct shs_placement *placement, struct shs_storage *object, void *content) {
  if (*(const enum shs_content *)content == SHS_MUTEX)
    return shs_mutex_create(placement, object);
  return shs_condition_create(placement, object);
}

static int construct(lua_State *L, enum shs_content content) {
  struct shs_placement placement;
  shs_lua_check_content_placement(L, 1, &placement);
  return shs_lua_make_content(L, &placement, make, &content);
}

static int mutex_new(lua_State *L) {
  return construct(L, SHS_MUTEX);
}

static int condition_new(lua_State *L) {
  return construct(L, SHS_CONDITION);
}

SHS_LUA_MODULE(sync) {
  static const luaL_Reg functions[] = {
      {"mutex", mutex_new}, {"condition", condition_new}, {NULL, NULL}};
  static const luaL_Reg mutex_methods[] = {
      {"lock", mutex_lock}, {"unlock", mutex_unlock}, {"with", mutex_with}, {NULL, NULL}};
  static const luaL_Reg condition_methods[] = {{"wait", condition_wait},
                                               {"signal", condition_signal},
                                               {"broadcast", condition_broadcast},
                                               {NULL, NULL}};
  shs_lua_require(L, "shstore.native.guard");
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  shs_lua_define_class(L, SHS_MUTEX, mutex_methods);
  lua_setfield(L, -2, "mutex_metatable");
  shs_lua_define_class(L, SHS_CONDITION, condition_methods);
  lua_setfield(L, -2, "condition_metatable");
  return 1;
}
