/* shstore.encode, decode and discard. */
#include <limits.h>

#include "core/error.h"
#include "lua/codec_state.h"
#include "os/system.h"

/* LuaJIT makes no longer string. */
#define LONGEST_STRING 0x7ffffeff

static bool get_flag(lua_State *L, int options, const char *key) {
  lua_getfield(L, options, key);
  if (!lua_isnil(L, -1) && !lua_isboolean(L, -1))
    shs_lua_raise(L, "option '%s' must be a boolean, not a %s", key, luaL_typename(L, -1));
  bool flag = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return flag;
}

static const char *check_bytes(lua_State *L, size_t *length) {
  if (lua_type(L, 1) != LUA_TSTRING)
    shs_lua_raise(L, "bytes must be a string, not %s", luaL_typename(L, 1));
  return lua_tolstring(L, 1, length);
}

static int free_descriptors(lua_State *L) {
  struct shs_descriptors *descriptors = lua_touserdata(L, 1);
  shs_os_free(descriptors->fds);
  return 0;
}

static struct shs_descriptors *push_descriptors(lua_State *L) {
  return shs_codec_push_zeroed(L, sizeof(struct shs_descriptors), free_descriptors);
}

static void push_descriptor_list(lua_State *L, const struct shs_descriptors *descriptors) {
  lua_createtable(L, (int)descriptors->count, 0);
  for (size_t i = 0; i < descriptors->count; i++) {
    lua_pushinteger(L, descriptors->fds[i]);
    lua_rawseti(L, -2, (int)i + 1);
  }
}

static int push_message(lua_State *L) {
  const struct shs_buffer *message = lua_touserdata(L, 1);
  lua_pushlstring(L, (const char *)message->bytes, message->length);
  return 1;
}

/* Pushes the message as a string. If that fails, its holds are dropped before the error is raised. */
static void push_bytes(lua_State *L, struct shs_workspace *workspace) {
  struct shs_buffer *message = &workspace->message;
  if (workspace->memories.length == 0 && message->length <= LONGEST_STRING) {
    lua_pushlstring(L, (const char *)message->bytes, message->length);
    return;
  }
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushlightuserdata(L, message);
  size_t length = message->length;
  if (length <= LONGEST_STRING && lua_pcall(L, 1, 1, 0) == 0)
    return;
  shs_message_discard(message->bytes, length);
  shs_buffer_free(message);
  if (length <= LONGEST_STRING)
    lua_error(L);
  shs_lua_raise(L, "the message has %zu bytes, and a string can hold %d", length, LONGEST_STRING);
}

static int encode(lua_State *L) {
  static const char *const keys[] = {"copy", "functions", "fds", NULL};
  if (lua_isnone(L, 1))
    shs_lua_raise(L, "a value to encode is missing");
  struct shs_encoding encoding = {.custody.keeper = SHS_KEEPER_MESSAGE, .first_name = "value"};
  if (!lua_isnoneornil(L, 2)) {
    shs_lua_check_options(L, 2, keys);
    encoding.copy = get_flag(L, 2, "copy");
    encoding.functions = get_flag(L, 2, "functions");
    if (get_flag(L, 2, "fds"))
      encoding.custody.descriptors = push_descriptors(L);
  }
  struct shs_workspace *workspace = shs_encode_in_workspace(L, 1, 1, &encoding);
  push_bytes(L, workspace);
  lua_insert(L, -2);
  shs_workspace_trim(workspace);
  shs_workspace_return(L, workspace);
  if (encoding.custody.descriptors == NULL)
    return 1;
  push_descriptor_list(L, encoding.custody.descriptors);
  return 2;
}

/* The list is in a userdata, which is left on the stack. */
static void check_descriptors(lua_State *L, struct shs_descriptors *descriptors) {
  lua_getfield(L, 2, "fds");
  if (lua_isnil(L, -1))
    return;
  if (!lua_istable(L, -1))
    shs_lua_raise(L, "option 'fds' must be a list of descriptors, not a %s", luaL_typename(L, -1));
  descriptors->count = descriptors->capacity = lua_objlen(L, -1);
  descriptors->fds = lua_newuserdata(L, descriptors->count * sizeof(int));
  for (size_t i = 0; i < descriptors->count; i++) {
    lua_rawgeti(L, -2, (int)i + 1);
    descriptors->fds[i] = (int)shs_lua_check_integer(L, lua_gettop(L), "each of 'fds'", 0, INT_MAX);
    lua_pop(L, 1);
  }
}

static int decode(lua_State *L) {
  static const char *const keys[] = {"functions", "fds", NULL};
  size_t length;
  const char *bytes = check_bytes(L, &length);
  bool functions = false;
  struct shs_descriptors descriptors = {0};
  if (!lua_isnoneornil(L, 2)) {
    shs_lua_check_options(L, 2, keys);
    functions = get_flag(L, 2, "functions");
    check_descriptors(L, &descriptors);
  }
  int count =
      shs_lua_decode(L, bytes, length, functions, descriptors.fds != NULL ? &descriptors : NULL);
  if (count == -ENOMEM)
    shs_lua_check(L, count);
  if (count == 0)
    count = shs_message_damaged("it has no value");
  return count < 0 ? shs_lua_failure(L, count) : count;
}

static int discard(lua_State *L) {
  size_t length;
  const char *bytes = check_bytes(L, &length);
  int status = shs_message_discard(bytes, length);
  if (status < 0)
    return shs_lua_failure(L, status);
  lua_pushboolean(L, true);
  return 1;
}

static int install(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  shs_codec_install(L, 1);
  return 0;
}

static int mark_named(lua_State *L) {
  shs_codec_mark_named(shs_codec_of(L), lua_topointer(L, 1));
  return 0;
}

SHS_LUA_MODULE(serializer) {
  static const luaL_Reg functions[] = {
      {"decode", decode},         {"discard", discard}, {"install", install},
      {"mark_named", mark_named}, {NULL, NULL},
  };
  lua_newtable(L);
  luaL_setfuncs(L, functions, 0);
  lua_pushcfunction(L, push_message);
  lua_pushcclosure(L, encode, 1);
  lua_setfield(L, -2, "encode");
  return 1;
}
