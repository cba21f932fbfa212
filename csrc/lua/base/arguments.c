/* Raising at the caller's line, and checking arguments and options. */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/error.h"
#include "core/storage/content.h"
#include "lua/base/state.h"
#include "os/system.h"

#define MAX_QUOTED 60
#define MAX_DEVICE_DIGITS 4

static bool is_stack_floor(lua_State *L, lua_Debug *frame) {
  lua_getinfo(L, "f", frame);
  shs_lua_push_slot(L, SHS_SLOT_STACK_FLOOR);
  bool is_floor = lua_rawequal(L, -1, -2);
  lua_pop(L, 2);
  return is_floor;
}

bool shs_lua_is_library_source(lua_State *L, const char *source) {
  shs_lua_push_slot(L, SHS_SLOT_SOURCE_PREFIX);
  size_t length = 0;
  const char *prefix = lua_tolstring(L, -1, &length);
  lua_pop(L, 1); /* the slot keeps the string */
  return prefix != NULL && strncmp(source, prefix, length) == 0;
}

void shs_lua_push_caller(lua_State *L) {
  lua_Debug frame;
  for (int level = 1; lua_getstack(L, level, &frame) && lua_getinfo(L, "Sl", &frame); level++) {
    if (is_stack_floor(L, &frame))
      break;
    if (frame.currentline > 0 && !shs_lua_is_library_source(L, frame.source)) {
      lua_pushfstring(L, "%s:%d: ", frame.short_src, frame.currentline);
      return;
    }
  }
  lua_pushliteral(L, "");
}

void shs_lua_raise(lua_State *L, const char *format, ...) {
  char message[SHS_ERROR_ROOM];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  shs_lua_push_caller(L);
  lua_pushstring(L, message);
  lua_concat(L, 2);
  lua_error(L);
  __builtin_unreachable();
}

void shs_lua_check(lua_State *L, int status) {
  if (status < 0)
    shs_lua_raise(L, "%s", shs_error_message());
}

int shs_lua_failure(lua_State *L, int status) {
  /* A push can run finalizers, which may set another message. */
  struct shs_saved_error saved;
  shs_error_save(&saved);
  lua_pushnil(L);
  lua_pushstring(L, saved.message);
  lua_pushstring(L, shs_error_name(status));
  return 3;
}

const char *shs_lua_describe(lua_State *L, int index) {
  char text[MAX_QUOTED + 8];
  struct shs_scalar scalar;
  const struct shs_storage *object = shs_lua_test_object(L, index);
  if (object != NULL)
    (void)snprintf(text, sizeof text, "a %s", shs_content_name(object->layout.content));
  else if (lua_type(L, index) == LUA_TSTRING)
    (void)snprintf(text, sizeof text, "\"%.*s%s\"", MAX_QUOTED, lua_tostring(L, index),
                   lua_objlen(L, index) > MAX_QUOTED ? "..." : "");
  else if (lua_isnoneornil(L, index))
    (void)snprintf(text, sizeof text, "nil");
  else if (lua_isboolean(L, index))
    (void)snprintf(text, sizeof text, "%s", lua_toboolean(L, index) ? "true" : "false");
  else if (shs_lua_test_scalar(L, index, &scalar))
    shs_scalar_format(scalar, 16, text, sizeof text);
  else
    (void)snprintf(text, sizeof text, "a %s", luaL_typename(L, index));
  lua_pushstring(L, text);
  return lua_tostring(L, -1);
}

void shs_lua_refuse(lua_State *L, int index, const char *what, const char *expected) {
  shs_lua_raise(L, "%s must be %s, got %s", what, expected, shs_lua_describe(L, index));
}

static _Noreturn void refuse_range(lua_State *L, int index, const char *what, int64_t min,
                                   int64_t max) {
  const char *got = shs_lua_describe(L, index);
  if (max < min)
    shs_lua_raise(L, "%s is out of range: got %s, and there are none", what, got);
  shs_lua_raise(L, "%s is out of range: got %s, expected %" PRId64 " to %" PRId64, what, got, min,
                max);
}

int64_t shs_lua_check_integer(lua_State *L, int index, const char *what, int64_t min, int64_t max) {
  struct shs_scalar scalar;
  if (!shs_lua_test_scalar(L, index, &scalar))
    shs_lua_refuse(L, index, what, "an integer (a whole number)");
  int64_t value = scalar.as.int64;
  bool fits = scalar.type == SHS_INT64 || value >= 0;
  if (scalar.type == SHS_FLOAT64) {
    double number = scalar.as.float64;
    fits = number >= -0x1p63 && number < 0x1p63;
    value = fits ? (int64_t)number : 0;
    if (fits ? (double)value != number : isnan(number))
      shs_lua_refuse(L, index, what, "an integer (a whole number)");
  }
  if (!fits || value < min || value > max)
    refuse_range(L, index, what, min, max);
  return value;
}

int64_t shs_lua_check_deadline(lua_State *L, int index, const char *what) {
  if (lua_isnoneornil(L, index))
    return SHS_FOREVER;
  double seconds = lua_tonumber(L, index);
  if (lua_type(L, index) != LUA_TNUMBER || !(seconds >= 0))
    shs_lua_refuse(L, index, what, "a number of seconds, 0 or more");
  return seconds == 0 ? 0 : shs_os_deadline(seconds);
}

const char *shs_lua_check_string(lua_State *L, int index, const char *what) {
  if (lua_type(L, index) != LUA_TSTRING)
    shs_lua_refuse(L, index, what, "a string");
  size_t length;
  const char *text = lua_tolstring(L, index, &length);
  if (strlen(text) != length)
    shs_lua_raise(L, "%s must not contain a NUL byte", what);
  return text;
}

enum shs_type shs_lua_check_type(lua_State *L, int index, const char *what) {
  int type = shs_type_parse(shs_lua_check_string(L, index, what));
  if (type < 0)
    shs_lua_refuse(L, index, what,
                   "int8, uint8, int16, uint16, int32, uint32, int64, uint64, float16, bfloat16, "
                   "float32 or float64");
  return (enum shs_type)type;
}

/* Every key is looked at, since those in a table's hash part come in no order. */
bool shs_lua_has_length(lua_State *L, int index, size_t length) {
  index = shs_lua_absolute(L, index);
  if (lua_objlen(L, index) != length)
    return false;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1))
    if (lua_type(L, -2) == LUA_TNUMBER && lua_tonumber(L, -2) > (lua_Number)length) {
      lua_pop(L, 2);
      return false;
    }
  return true;
}

size_t shs_lua_check_length(lua_State *L, int index, const char *what) {
  size_t length = lua_objlen(L, index);
  if (!shs_lua_has_length(L, index, length))
    shs_lua_raise(L, "%s has a nil at index %zu, before its last entry", what, length + 1);
  return length;
}

void shs_lua_check_lengths(lua_State *L, int index, const char *what, int64_t least,
                           struct shs_layout *layout) {
  memset(layout->shape, 0, sizeof layout->shape);
  if (!lua_istable(L, index)) {
    layout->dims = 1;
    layout->shape[0] = shs_lua_check_integer(L, index, what, least, SHS_MAX_EXACT);
    return;
  }
  size_t dims = shs_lua_check_length(L, index, what);
  if (dims < 1 || dims > SHS_MAX_DIMS)
    shs_lua_raise(L, "%s must have 1 to %d dimensions, got %zu", what, SHS_MAX_DIMS, dims);
  layout->dims = (uint8_t)dims;
  for (int dim = 0; dim < layout->dims; dim++) {
    lua_rawgeti(L, index, dim + 1);
    layout->shape[dim] = shs_lua_check_integer(L, -1, what, least, SHS_MAX_EXACT);
    lua_pop(L, 1);
  }
}

void shs_lua_check_shape(lua_State *L, int index, const char *what, struct shs_layout *layout) {
  shs_lua_check_lengths(L, index, what, 0, layout);
}

int shs_lua_check_device(lua_State *L, int index, const char *what) {
  const char *name = shs_lua_check_string(L, index, what);
  if (strcmp(name, "cpu") == 0)
    return SHS_HOST;
  if (strcmp(name, "cuda") == 0)
    return 0;
  if (strncmp(name, "cuda:", strlen("cuda:")) == 0) {
    const char *number = name + strlen("cuda:");
    size_t digits = strspn(number, "0123456789");
    if (digits > 0 && digits <= MAX_DEVICE_DIGITS && number[digits] == '\0')
      return (int)strtol(number, NULL, 10);
  }
  shs_lua_refuse(L, index, what, "\"cpu\", \"cuda\" or \"cuda:N\"");
}

static bool is_listed(lua_State *L, int index, const char *const keys[]) {
  if (lua_type(L, index) != LUA_TSTRING)
    return false;
  size_t length;
  const char *key = lua_tolstring(L, index, &length);
  for (; *keys != NULL; keys++)
    if (strcmp(*keys, key) == 0)
      return strlen(key) == length;
  return false;
}

static _Noreturn void refuse_option(lua_State *L, int index, const char *const keys[]) {
  const char *key = shs_lua_describe(L, index);
  lua_pushliteral(L, "");
  for (const char *const *known = keys; *known != NULL; known++) {
    lua_pushfstring(L, "%s%s", known == keys ? "" : ", ", *known);
    lua_concat(L, 2);
  }
  shs_lua_raise(L, "unknown option %s (the options are %s)", key, lua_tostring(L, -1));
}

void shs_lua_check_options(lua_State *L, int index, const char *const keys[]) {
  if (lua_isnoneornil(L, index))
    return;
  if (!lua_istable(L, index))
    shs_lua_refuse(L, index, "options", "a table");
  index = shs_lua_absolute(L, index);
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1))
    if (!is_listed(L, -2, keys))
      refuse_option(L, -2, keys);
}

bool shs_lua_push_option(lua_State *L, int index, const char *key) {
  if (!lua_istable(L, index))
    return false;
  lua_getfield(L, index, key);
  if (!lua_isnil(L, -1))
    return true;
  lua_pop(L, 1);
  return false;
}

bool shs_lua_boolean_option(lua_State *L, int index, const char *key, bool otherwise) {
  if (!shs_lua_push_option(L, index, key))
    return otherwise;
  if (!lua_isboolean(L, -1))
    shs_lua_refuse(L, -1, key, "a boolean");
  bool value = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return value;
}

struct shs_storage *shs_lua_check_object(lua_State *L, int index, enum shs_content content,
                                         const char *what) {
  struct shs_storage *object = shs_lua_test_object(L, index);
  if (object == NULL || object->layout.content != content)
    shs_lua_raise(L, "%s must be a %s, got %s", what, shs_content_name(content),
                  shs_lua_describe(L, index));
  if (object->memory == NULL)
    shs_lua_raise(L, "%s is a released %s%s", what, shs_content_name(content),
                  shs_lua_release_note(object));
  return object;
}

struct shs_storage *shs_lua_check_storage(lua_State *L, int index, const char *what) {
  return shs_lua_check_object(L, index, SHS_ARRAY, what);
}

void shs_lua_check_element(lua_State *L, int index, const char *what, enum shs_type type,
                           void *element) {
  struct shs_scalar scalar;
  if (!shs_lua_test_scalar(L, index, &scalar))
    shs_lua_refuse(L, index, what, "a number");
  if (!shs_scalar_store(scalar, element, type))
    shs_lua_raise(L, "%s is out of range for %s: got %s", what, shs_types[type].name,
                  shs_lua_describe(L, index));
}
