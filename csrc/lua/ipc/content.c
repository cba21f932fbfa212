#include "lua/ipc/content.h"

#include <errno.h>

#include "api/object.h"
#include "core/memory/kinds.h"
#include "core/storage/content.h"

/* Each common method has its content as an upvalue. */
static enum shs_content own_content(lua_State *L) {
  return (enum shs_content)lua_tointeger(L, lua_upvalueindex(1));
}

/* Unlike shs_lua_check_object, this accepts a released object. */
static struct shs_storage *check_self(lua_State *L) {
  struct shs_storage *object = shs_lua_test_object(L, 1);
  if (object != NULL && object->layout.content == own_content(L))
    return object;
  return shs_lua_check_object(L, 1, own_content(L), "self");
}

static int release(lua_State *L) {
  check_self(L);
  shs_lua_release_object(L, 1);
  return shs_lua_return_self(L);
}

static int sharing(lua_State *L) {
  const struct shs_storage *object = shs_lua_check_object(L, 1, own_content(L), "self");
  lua_pushstring(L, shs_method_name(object->memory->kind->method));
  return 1;
}

static int equal(lua_State *L) {
  const struct shs_storage *a = check_self(L), *b = shs_lua_test_object(L, 2);
  lua_pushboolean(L, b != NULL && a->memory != NULL && a->memory == b->memory);
  return 1;
}

static int describe(lua_State *L) {
  const struct shs_memory *memory = check_self(L)->memory;
  const char *name = shs_content_name(own_content(L));
  if (memory == NULL)
    lua_pushfstring(L, "shstore %s (released)", name);
  else
    lua_pushfstring(L, "shstore %s (%s): %p", name, shs_method_name(memory->kind->method),
                    (void *)memory->base);
  return 1;
}

/* The metatable and the table of methods are on top. */
static void add_methods(lua_State *L, enum shs_content content, const luaL_Reg *methods) {
  for (; methods->name != NULL; methods++) {
    lua_pushinteger(L, content);
    lua_pushcclosure(L, methods->func, 1);
    lua_setfield(L, strncmp(methods->name, "__", 2) == 0 ? -3 : -2, methods->name);
  }
}

void shs_lua_define_class(lua_State *L, enum shs_content content, const luaL_Reg *methods) {
  static const luaL_Reg common[] = {{"release", release},
                                    {"sharing", sharing},
                                    {"__eq", equal},
                                    {"__tostring", describe},
                                    {NULL, NULL}};
  lua_newtable(L);
  lua_newtable(L);
  add_methods(L, content, common);
  add_methods(L, content, methods);
  lua_setfield(L, -2, "__index");
  lua_pushvalue(L, -1);
  shs_lua_define_content(L, content);
}

void shs_lua_check_content_placement(lua_State *L, int index, struct shs_placement *placement) {
  static const char *const keys[] = {"shared", "name", "persist", NULL};
  shs_lua_check_placement(L, index, keys, placement);
}

int shs_lua_make_content(lua_State *L, const struct shs_placement *placement,
                         shs_content_maker *make, void *context) {
  struct shs_storage *object = shs_lua_push_object(L);
  int status = make(placement, object, context);
  if (status < 0 && shs_lua_collect_for(L, status))
    status = make(placement, object, context);
  if (status == -EEXIST || status == -EACCES)
    return shs_lua_failure(L, status);
  shs_lua_check(L, status);
  shs_lua_seal_object(L);
  return 1;
}

static int get_descriptor(lua_State *L, int *number) {
  struct shs_storage *object = shs_lua_check_object(L, 1, own_content(L), "self");
  return shs_api_descriptor((shstore_storage *)object, number);
}

int shs_lua_content_fd(lua_State *L) {
  int number;
  int status = get_descriptor(L, &number);
  if (status < 0 && shs_lua_collect_for(L, status))
    status = get_descriptor(L, &number);
  shs_lua_check(L, status);
  lua_pushinteger(L, number);
  return 1;
}

int shs_lua_fail_or_raise(lua_State *L, int status) {
  if (status == -ENOMEM || status == -ENOSPC)
    shs_lua_check(L, status);
  return shs_lua_failure(L, status);
}
