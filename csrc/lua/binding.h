/* What csrc/lua/base offers to the other parts of the binding. Each part is a Lua module, named
 * "shstore.native.NAME". */
#ifndef SHS_LUA_BINDING_H
#define SHS_LUA_BINDING_H

#include <lauxlib.h>
#include <lua.h>

#include "core/base/error.h"
#include "core/storage.h"
#include "core/types/scalar.h"
#include "lua/base/pacing.h"
#include "os/assert.h"
#include "os/memory.h"

/* LuaJIT's limit on the length of a string. */
#define SHS_LUA_LONGEST_STRING 0x7ffffeff

#define SHS_LUA_MODULE(name)                                                                       \
  __attribute__((visibility("default"))) int luaopen_shstore_native_##name(lua_State *L)

/* Raises at the nearest line outside the library's own Lua modules. Formats as printf does. */
_Noreturn void shs_lua_raise(lua_State *L, const char *format, ...) SHS_PRINTF(2, 3);
/* Raises the thread's error message if `status` is negative. */
void shs_lua_check(lua_State *L, int status);
/* Pushes nil, the thread's error message and the name of `status`, and returns 3. */
int shs_lua_failure(lua_State *L, int status);

/* The end of a method that has nothing else to return. */
static inline int shs_lua_return_self(lua_State *L) {
  lua_settop(L, 1);
  return 1;
}

/* Sets a field of the table on top. */
static inline void shs_lua_set_number(lua_State *L, const char *key, double value) {
  lua_pushnumber(L, value);
  lua_setfield(L, -2, key);
}

/* Makes the table on top weak in its keys ("k") or its values ("v"). */
void shs_lua_make_weak(lua_State *L, const char *mode);

/* Each of these raises an error that calls the argument `what`. For a deadline, an absent timeout
 * gives SHS_FOREVER, and 0 gives 0. */
int64_t shs_lua_check_integer(lua_State *L, int index, const char *what, int64_t min, int64_t max);
int64_t shs_lua_check_deadline(lua_State *L, int index, const char *what);
enum shs_type shs_lua_check_type(lua_State *L, int index, const char *what);
/* A string with no NUL in it. Numbers are refused. */
const char *shs_lua_check_string(lua_State *L, int index, const char *what);
/* The length of a list. `#` may stop at a nil, so this raises if there are entries beyond it. */
size_t shs_lua_check_length(lua_State *L, int index, const char *what);
/* Whether a table has that length, and no entry beyond it. */
bool shs_lua_has_length(lua_State *L, int index, size_t length);
/* Sets the dimensions of `layout` from a count or a table of them. */
void shs_lua_check_shape(lua_State *L, int index, const char *what, struct shs_layout *layout);
/* The same, with lengths from `least` instead of 0. */
void shs_lua_check_lengths(lua_State *L, int index, const char *what, int64_t least,
                           struct shs_layout *layout);
/* "cpu" gives SHS_HOST; "cuda" and "cuda:N" give the device's number. */
int shs_lua_check_device(lua_State *L, int index, const char *what);
enum shs_map_mode shs_lua_check_map_mode(lua_State *L, int index);
/* Raises "`what` must be `expected`, got ...", describing the value. */
_Noreturn void shs_lua_refuse(lua_State *L, int index, const char *what, const char *expected);
/* Raises unless the value is absent or a table whose keys are all in the NULL-ended list. */
void shs_lua_check_options(lua_State *L, int index, const char *const keys[]);
/* Pushes an option's value and returns true, or pushes nothing if it or the table is absent. */
bool shs_lua_push_option(lua_State *L, int index, const char *key);
bool shs_lua_boolean_option(lua_State *L, int index, const char *key, bool otherwise);
#define SHS_LUA_PLACEMENT_KEYS "shared", "name", "persist", "zero", "device"
/* Checks the options against `keys`, and reads shared, name, persist, zero and device. */
void shs_lua_check_placement(lua_State *L, int index, const char *const keys[],
                             struct shs_placement *placement);

/* Reads a number or a 64-bit integer cdata, or returns false. */
bool shs_lua_test_scalar(lua_State *L, int index, struct shs_scalar *scalar);
/* An integer becomes a number when its magnitude is below 2^53, and 64-bit cdata otherwise. */
void shs_lua_push_scalar(lua_State *L, struct shs_scalar scalar);
/* Pushes an integer as 64-bit cdata, whatever its magnitude. */
void shs_lua_push_cdata(lua_State *L, struct shs_scalar integer);
/* Writes the value as an element of `type`, or raises if it does not fit. */
void shs_lua_check_element(lua_State *L, int index, const char *what, enum shs_type type,
                           void *element);

/* Storages, channels and the rest are one kind of userdata, told apart by `layout.content`.
 * `test` gives any of them, released or not, or NULL. The `check`s raise unless it is live. */
struct shs_storage *shs_lua_test_object(lua_State *L, int index);
struct shs_storage *shs_lua_check_object(lua_State *L, int index, enum shs_content content,
                                         const char *what);
struct shs_storage *shs_lua_check_storage(lua_State *L, int index, const char *what);

/* Objects are made in two steps, so that nothing leaks when Lua raises: push a released one, fill
 * it in, and seal it while it is on top. Sealing gives it the metatable for its content and type,
 * and tells the collector of memory that is new to this process. */
struct shs_storage *shs_lua_push_object(lua_State *L);
void shs_lua_seal_object(lua_State *L);
/* The quicker way, when the content and type are known beforehand: push a released object with its
 * final metatable, fill it in with memory that is not wrapped, and call shs_lua_note_filled. That
 * runs no Lua code and cannot raise, so call shs_lua_pace too, before or after. */
struct shs_storage *shs_lua_push_typed(lua_State *L, enum shs_content content, enum shs_type type);
void shs_lua_note_filled(struct shs_storage *object);
/* Both steps, around shs_storage_create. When memory is short it collects and tries again. */
int shs_lua_push_new(lua_State *L, const struct shs_placement *placement,
                     const struct shs_layout *layout);
/* Ends a function that has opened something into the unsealed object on top: returns that object,
 * or the failure. Running out of memory raises. */
int shs_lua_return_opened(lua_State *L, int status);
/* Releases the object at `index`. It may have been released already. */
void shs_lua_release_object(lua_State *L, int index);
/* Pops the metatable for objects of a content other than SHS_ARRAY, and gives it its __gc. */
void shs_lua_define_content(lua_State *L, enum shs_content content);

/* If `status` says that memory or descriptors have run out, frees what it can and says whether the
 * call is worth trying again. It does not restart a collector that the host has stopped. */
bool shs_lua_collect_for(lua_State *L, int status);
/* Has shs_lua_collect_for also call `ask`, which says whether others may have freed something. */
void shs_lua_on_shortage(lua_State *L, bool (*ask)(lua_State *L, int status));

/* A function for the FFI, whose declaration the compiler checks against the real one. */
struct shs_ffi_function {
  const char *name, *declaration;
  void (*address)(void);
};
#define SHS_FFI(result, name, parameters)                                                          \
  {                                                                                                \
#name, #result " (*)" #parameters,                                                             \
        (void (*)(void)) _Generic(&name, result(*) parameters                                      \
                                  : name)                                                          \
  }
/* Pushes a table of callable cdata by name, from a list that ends in a NULL name. */
void shs_lua_push_ffi(lua_State *L, const struct shs_ffi_function *functions);

#endif
