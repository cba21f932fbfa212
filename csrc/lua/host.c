/* The functions of shstore_lua.h. */
#include <stdio.h>

#include "api/object.h"
#include "core/memory/kinds.h"
#include "lua/base/state.h"
#include "lua/embedded.h"
#include "lua/luajit/forked.h"
#include "shstore_lua.h"

/* The upvalue is the module's place in shs_lua_sources, and the argument its name. */
static int load_embedded(lua_State *L) {
  const struct shs_lua_source *source = &shs_lua_sources[lua_tointeger(L, lua_upvalueindex(1))];
  if (luaL_loadbuffer(L, source->text, strlen(source->text), source->chunk_name) != 0)
    return lua_error(L);
  lua_pushstring(L, source->name);
  lua_call(L, 1, 1);
  return 1;
}

void shstore_lua_preload(lua_State *L) {
  shs_lua_note_main_thread(L);
  /* This is package.preload, even where the host has hidden `package` from its scripts. */
  luaL_findtable(L, LUA_REGISTRYINDEX, "_PRELOAD", 0);
  luaL_register(L, NULL, shs_lua_natives);
  for (int i = 0; shs_lua_sources[i].name != NULL; i++) {
    lua_pushinteger(L, i);
    lua_pushcclosure(L, load_embedded, 1);
    lua_setfield(L, -2, shs_lua_sources[i].name);
  }
  lua_pop(L, 1);
}

static void push(lua_State *L, const shstore_storage *object) {
  if (object == NULL)
    shs_lua_raise(L, "the object to push is NULL");
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  shs_lua_require(L, "shstore");
  lua_pop(L, 1);
  struct shs_storage *pushed = shs_lua_push_object(L);
  *pushed = object->value;
  struct shs_memory *memory = shs_memory_retain(pushed->memory);
  shs_lua_seal_object(L);
  if (shs_memory_frees_wrapped(memory))
    shs_lua_count_memory(L, memory);
}

void shstore_lua_push_storage(lua_State *L, const shstore_storage *storage) {
  push(L, storage);
}

void shstore_lua_push_channel(lua_State *L, const shstore_channel *channel) {
  push(L, (const shstore_storage *)channel);
}

void shstore_lua_push_topic(lua_State *L, const shstore_topic *topic) {
  push(L, (const shstore_storage *)topic);
}

void shstore_lua_push_dict(lua_State *L, const shstore_dict *dict) {
  push(L, (const shstore_storage *)dict);
}

void shstore_lua_push_mutex(lua_State *L, const shstore_mutex *mutex) {
  push(L, (const shstore_storage *)mutex);
}

static void *test(lua_State *L, int index, enum shs_content content) {
  struct shs_storage *object = shs_lua_test_object(L, index);
  bool matches = object != NULL && object->memory != NULL && object->layout.content == content;
  return matches ? object : NULL;
}

static void *check(lua_State *L, int index, enum shs_content content) {
  void *object = test(L, index, content);
  if (object != NULL)
    return object;
  char what[sizeof "argument -2147483648"];
  (void)snprintf(what, sizeof what, "argument %d", shs_lua_absolute(L, index));
  return shs_lua_check_object(L, index, content, what);
}

shstore_storage *shstore_lua_check_storage(lua_State *L, int index) {
  return check(L, index, SHS_ARRAY);
}

shstore_channel *shstore_lua_check_channel(lua_State *L, int index) {
  return check(L, index, SHS_CHANNEL);
}

shstore_topic *shstore_lua_check_topic(lua_State *L, int index) {
  return check(L, index, SHS_TOPIC);
}

shstore_dict *shstore_lua_check_dict(lua_State *L, int index) {
  return check(L, index, SHS_DICT);
}

shstore_mutex *shstore_lua_check_mutex(lua_State *L, int index) {
  return check(L, index, SHS_MUTEX);
}

shstore_storage *shstore_lua_test_storage(lua_State *L, int index) {
  return test(L, index, SHS_ARRAY);
}

shstore_channel *shstore_lua_test_channel(lua_State *L, int index) {
  return test(L, index, SHS_CHANNEL);
}

shstore_topic *shstore_lua_test_topic(lua_State *L, int index) {
  return test(L, index, SHS_TOPIC);
}

shstore_dict *shstore_lua_test_dict(lua_State *L, int index) {
  return test(L, index, SHS_DICT);
}

shstore_mutex *shstore_lua_test_mutex(lua_State *L, int index) {
  return test(L, index, SHS_MUTEX);
}
