#include "ipc/string_list.h"

#include <stdio.h>

#include "lua/base/access.h"
#include "lua/ipc/content.h"

#define BUILDER_CLASS "shstore.strings_builder"

static struct shs_storage *check_list(lua_State *L) {
  return shs_lua_check_object(L, 1, SHS_STRINGS, "self");
}

/* For calls from compiled Lua. They give -1 or NULL for any bad argument, and the Lua side then
 * calls list_get or list_length, which raise the error. */
static double count(const void *object) {
  const struct shs_storage *list = object;
  return list->memory != NULL ? (double)shs_strings_count(list) : -1;
}

static const char *look_up(const void *object, double i, size_t *length) {
  if (!(i >= 1 && i <= count(object)) || (double)(int64_t)i != i)
    return NULL;
  return shs_strings_get(object, (int64_t)i - 1, length);
}

/* The length and the address come from separate calls, since a finalizer could overwrite an output
 * parameter before Lua had read it. */
static double measure(const void *object, double i) {
  size_t length;
  return look_up(object, i, &length) != NULL ? (double)length : -1;
}

static const char *find(const void *object, double i) {
  size_t length;
  return look_up(object, i, &length);
}

static int list_length(lua_State *L) {
  lua_pushnumber(L, count(check_list(L)));
  return 1;
}

static int list_get(lua_State *L) {
  shs_lua_drop_held_back(L, shs_lua_state(L));
  int64_t i = shs_lua_check_integer(L, 2, "index", 1, shs_strings_count(check_list(L)));
  size_t length;
  const char *bytes = shs_strings_get(check_list(L), i - 1, &length);
  if (bytes == NULL)
    shs_lua_raise(L, "the string list is damaged");
  lua_pushlstring(L, bytes, length); /* may run finalizers first: see access.c */
  shs_lua_drop_held_back(L, shs_lua_state(L));
  return 1;
}

static int list_set(lua_State *L) {
  shs_lua_raise(L, "a string list is read-only");
}

static int free_builder(lua_State *L) {
  shs_strings_builder_free(luaL_checkudata(L, 1, BUILDER_CLASS));
  return 0;
}

/* The builder is a userdata, so that it is freed if the iterator raises. */
static struct shs_strings_builder *push_builder(lua_State *L) {
  struct shs_strings_builder *builder = lua_newuserdata(L, sizeof *builder);
  memset(builder, 0, sizeof *builder);
  if (luaL_newmetatable(L, BUILDER_CLASS)) {
    lua_pushcfunction(L, free_builder);
    lua_setfield(L, -2, "__gc");
  }
  lua_setmetatable(L, -2);
  return builder;
}

static void pop_item(lua_State *L, struct shs_strings_builder *builder, size_t position) {
  if (lua_type(L, -1) != LUA_TSTRING) {
    char what[32];
    (void)snprintf(what, sizeof what, "item %zu", position);
    shs_lua_refuse(L, lua_gettop(L), what, "a string");
  }
  size_t length;
  const char *bytes = lua_tolstring(L, -1, &length);
  shs_lua_check(L, shs_strings_append(builder, bytes, length));
  lua_pop(L, 1);
}

static void gather_table(lua_State *L, struct shs_strings_builder *builder) {
  for (size_t i = 1, last = shs_lua_check_length(L, 1, "list"); i <= last; i++) {
    lua_rawgeti(L, 1, (int)i);
    pop_item(L, builder, i);
  }
}

static void gather_iterator(lua_State *L, struct shs_strings_builder *builder) {
  for (size_t i = 1;; i++) {
    lua_pushvalue(L, 1);
    lua_call(L, 0, 1);
    if (lua_isnil(L, -1))
      return;
    pop_item(L, builder, i);
  }
}

static int make_list(const struct shs_placement *placement, struct shs_storage *list,
                     void *builder) {
  return shs_strings_create(builder, placement, list);
}

static int list_new(lua_State *L) {
  if (!lua_istable(L, 1) && !lua_isfunction(L, 1))
    shs_lua_refuse(L, 1, "list", "a table of strings or an iterator function");
  lua_settop(L, 2);
  struct shs_placement placement;
  shs_lua_check_content_placement(L, 2, &placement);
  if (placement.name != NULL) { /* the iterator could take it out of the options */
    lua_pushstring(L, placement.name);
    placement.name = lua_tostring(L, -1);
  }
  struct shs_strings_builder *builder = push_builder(L);
  if (lua_istable(L, 1))
    gather_table(L, builder);
  else
    gather_iterator(L, builder);
  int results = shs_lua_make_content(L, &placement, make_list, builder);
  shs_strings_builder_free(builder);
  return results;
}

SHS_LUA_MODULE(strings) {
  static const luaL_Reg functions[] = {
      {"new", list_new}, {"get", list_get}, {"length", list_length}, {NULL, NULL}};
  static const luaL_Reg methods[] = {{"__newindex", list_set}, {NULL, NULL}};
  static const struct shs_ffi_function ffi[] = {
      SHS_FFI(double, count, (const void *)),
      SHS_FFI(double, measure, (const void *, double)),
      SHS_FFI(const char *, find, (const void *, double)),
      {NULL, NULL, NULL},
  };
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  shs_lua_push_ffi(L, ffi);
  lua_setfield(L, -2, "ffi");
  shs_lua_define_class(L, SHS_STRINGS, methods);
  lua_setfield(L, -2, "metatable");
  return 1;
}
