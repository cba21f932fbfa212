/* The operations themselves are called through the FFI. The Lua functions here take over when its
 * quick tests fail: they raise, or put an unusual argument into the usual form. */
#include "ipc/atomics.h"

#include <errno.h>

#include "lua/base/interrupt.h"
#include "lua/base/state.h"

/* Each operation checks its own storage and index, so that no finalizer can run between the check
 * and the access, and returns this if it refused. An element can hold the same value, so the Lua
 * half then reads `was_refused`. */
#define REFUSED INT64_C(-0x15a3c96e7b2d41)

static bool accepts(const void *object, double i, enum shs_atomic_use use) {
  const struct shs_storage *storage = object;
  return storage->memory != NULL && i >= 1 && i <= (double)storage->count &&
         (double)(int64_t)i == i && shs_atomic_check(storage, use) == 0;
}

static int64_t refuse(void *object) {
  ((struct shs_lua_object *)object)->was_refused = true;
  return REFUSED;
}

static int64_t give(void *object, int64_t value) {
  if (value == REFUSED)
    ((struct shs_lua_object *)object)->was_refused = false;
  return value;
}

static bool was_refused(const void *object) {
  return ((const struct shs_lua_object *)object)->was_refused;
}

static int64_t load(void *object, double i) {
  return accepts(object, i, SHS_ATOMIC_READ) ? give(object, shs_atomic_load(object, (int64_t)i - 1))
                                             : refuse(object);
}

static bool store(void *object, double i, int64_t value) {
  if (!accepts(object, i, SHS_ATOMIC_WRITE))
    return false;
  shs_atomic_store(object, (int64_t)i - 1, value);
  return true;
}

static int64_t add(void *object, double i, int64_t amount) {
  if (!accepts(object, i, SHS_ATOMIC_WRITE))
    return refuse(object);
  return give(object, shs_atomic_add(object, (int64_t)i - 1, amount));
}

static int64_t cas(void *object, double i, int64_t expected, int64_t value) {
  if (!accepts(object, i, SHS_ATOMIC_WRITE))
    return refuse(object);
  return give(object, shs_atomic_cas(object, (int64_t)i - 1, expected, value));
}

/* Checks the first two arguments, and gives the index from 0. */
static int64_t check_element(lua_State *L, enum shs_atomic_use use) {
  shs_lua_unbox(L, 2);
  const struct shs_storage *storage = shs_lua_check_storage(L, 1, "self");
  shs_lua_check(L, shs_atomic_check(storage, use));
  return shs_lua_check_integer(L, 2, "index", 1, storage->count) - 1;
}

/* check_index(storage, i, use) gives `i` as a number. */
static int check_index(lua_State *L) {
  lua_pushnumber(L, (lua_Number)check_element(L, (enum shs_atomic_use)lua_tointeger(L, 3)) + 1);
  return 1;
}

/* check_operand(value, what, type) gives a value of that type, as the bits of an int64. */
static int check_operand(lua_State *L) {
  enum shs_type type = shs_lua_check_type(L, 3, "type");
  uint64_t element;
  shs_lua_check_element(L, 1, lua_tostring(L, 2), type, &element);
  struct shs_scalar scalar = shs_scalar_load(&element, type);

  scalar.type = SHS_INT64;
  shs_lua_push_scalar(L, scalar);
  return 1;
}

static int storage_wait(lua_State *L) {
  check_element(L, SHS_ATOMIC_WAIT);
  const struct shs_storage *storage = lua_touserdata(L, 1);
  uint32_t old;
  shs_lua_check_element(L, 3, "old", (enum shs_type)storage->layout.type, &old);
  int64_t deadline = shs_lua_check_deadline(L, 4, "timeout");
  int status;
  do {
    shs_lua_run_hook(L);
    status = shs_atomic_wait(storage, check_element(L, SHS_ATOMIC_WAIT), old, deadline);
  } while (status == -EINTR);
  if (status < 0)
    return shs_lua_failure(L, status);
  lua_pushboolean(L, true);
  return 1;
}

static int storage_notify(lua_State *L) {
  int64_t index = check_element(L, SHS_ATOMIC_WAIT);
  shs_atomic_notify(lua_touserdata(L, 1), index);
  return shs_lua_return_self(L);
}

SHS_LUA_MODULE(atomics) {
  static const luaL_Reg functions[] = {{"check_index", check_index},
                                       {"check_operand", check_operand},
                                       {"wait", storage_wait},
                                       {"notify", storage_notify},
                                       {NULL, NULL}};
  static const struct shs_ffi_function ffi[] = {
      SHS_FFI(bool, was_refused, (const void *)),
      SHS_FFI(int64_t, load, (void *, double)),
      SHS_FFI(bool, store, (void *, double, int64_t)),
      SHS_FFI(int64_t, add, (void *, double, int64_t)),
      SHS_FFI(int64_t, cas, (void *, double, int64_t, int64_t)),
      {NULL, NULL, NULL},
  };
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  shs_lua_push_ffi(L, ffi);
  lua_setfield(L, -2, "ffi");
  shs_lua_set_number(L, "REFUSED", (double)REFUSED);
  lua_pushinteger(L, SHS_ATOMIC_READ);
  lua_setfield(L, -2, "READ");
  lua_pushinteger(L, SHS_ATOMIC_WRITE);
  lua_setfield(L, -2, "WRITE");
  return 1;
}
