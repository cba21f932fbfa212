/* shstore.encode, decode and discard. */
#include <limits.h>

#include "core/error.h"
#include "lua/codec/state.h"
#include "os/system.h"

/* The upvalues of the functions here. */
#define PUSH_MESSAGE lua_upvalueindex(1)
/* By list of descriptors, weakly: its loan. */
#define LOANS lua_upvalueindex(2)

/* The descriptors that `fds = true` gives are the storages' own. A loan keeps their memories, so
 * that they stay open if the sender releases the storages before it passes them on. */
struct loan {
  struct shs_descriptors descriptors;
  struct shs_buffer memories;
};

static struct shs_memory **memories_in(const struct shs_buffer *buffer, size_t *count) {
  *count = buffer->length / sizeof(struct shs_memory *);
  return (struct shs_memory **)buffer->bytes;
}

static void begin_loan(struct loan *loan, struct shs_workspace *workspace, bool keeps_all) {
  size_t count, kept = 0;
  struct shs_memory **memories = memories_in(&workspace->memories, &count);
  for (size_t i = 0; i < count; i++)
    if (keeps_all || memories[i]->kind->method == SHS_FD || memories[i]->kind->method == SHS_FILE)
      memories[kept++] = shs_memory_retain(memories[i]);
  loan->memories = workspace->memories;
  loan->memories.length = kept * sizeof(struct shs_memory *);
  workspace->memories = (struct shs_buffer){0};
}

static void end_loan(struct loan *loan) {
  size_t count;
  struct shs_memory **memories = memories_in(&loan->memories, &count);
  for (size_t i = 0; i < count; i++)
    shs_memory_release(memories[i]);
  shs_buffer_free(&loan->memories);
  shs_os_free(loan->descriptors.fds);
  loan->descriptors = (struct shs_descriptors){0};
}

static int finalize_loan(lua_State *L) {
  end_loan(lua_touserdata(L, 1));
  return 0;
}

/* Pushes the descriptors of the loan at `index` as a list, which keeps the loan. */
static void push_descriptors(lua_State *L, int index) {
  const struct loan *loan = lua_touserdata(L, index);
  lua_createtable(L, (int)loan->descriptors.count, 0);
  for (size_t i = 0; i < loan->descriptors.count; i++) {
    lua_pushinteger(L, loan->descriptors.fds[i]);
    lua_rawseti(L, -2, (int)i + 1);
  }
  lua_pushvalue(L, -1);
  lua_pushvalue(L, index);
  lua_rawset(L, LOANS);
}

static int push_message(lua_State *L) {
  const struct shs_buffer *message = lua_touserdata(L, 1);
  lua_pushlstring(L, (const char *)message->bytes, message->length);
  return 1;
}

/* Pushes the message as a string. If that fails, its holds are dropped before the error goes on. */
static void push_bytes(lua_State *L, struct shs_workspace *workspace) {
  struct shs_buffer *message = &workspace->message;
  size_t length = message->length;
  if (length <= SHS_LUA_LONGEST_STRING && workspace->attachments.length == 0) {
    lua_pushlstring(L, (const char *)message->bytes, length);
    return;
  }
  lua_pushvalue(L, PUSH_MESSAGE);
  lua_pushlightuserdata(L, message);
  if (length <= SHS_LUA_LONGEST_STRING && lua_pcall(L, 1, 1, 0) == 0)
    return;
  shs_message_discard(message->bytes, length);
  shs_buffer_free(message);
  if (length <= SHS_LUA_LONGEST_STRING)
    lua_error(L);
  shs_lua_raise(L, "the message has %zu bytes, and a string can hold %d", length,
                SHS_LUA_LONGEST_STRING);
}

/* The workspace is on top of the stack, and its message takes its place. */
static void replace_with_bytes(lua_State *L, struct shs_workspace *workspace) {
  push_bytes(L, workspace);
  lua_insert(L, -2);
  shs_workspace_trim(workspace);
  shs_workspace_return(L, workspace);
}

static int encode(lua_State *L) {
  static const char *const keys[] = {"copy", "functions", "fds", NULL};
  int top = lua_gettop(L);
  if (top == 0)
    shs_lua_raise(L, "the value to encode is missing");
  struct shs_encoding encoding = {.custody.keeper = SHS_KEEPER_MESSAGE, .first_name = "value"};
  struct loan *loan = NULL;
  if (top > 1) {
    shs_lua_check_options(L, 2, keys);
    encoding.copy = shs_lua_boolean_option(L, 2, "copy", false);
    encoding.functions = shs_lua_boolean_option(L, 2, "functions", false);
    if (shs_lua_boolean_option(L, 2, "fds", false)) {
      loan = shs_codec_push_zeroed(L, sizeof *loan, finalize_loan);
      encoding.custody.descriptors = &loan->descriptors;
    }
  }
  struct shs_workspace *workspace = shs_encode_in_workspace(L, 1, 1, &encoding);
  if (loan != NULL)
    begin_loan(loan, workspace, false);
  replace_with_bytes(L, workspace);
  if (loan == NULL)
    return 1;
  push_descriptors(L, top + 1);
  return 2;
}

/* lend(value, what): a message with no hold, and a loan of its memories. It can be decoded any
 * number of times while the loan lives. */
static int lend(lua_State *L) {
  struct shs_encoding encoding = {.functions = true, .first_name = luaL_checkstring(L, 2)};
  struct loan *loan = shs_codec_push_zeroed(L, sizeof *loan, finalize_loan);
  int loan_index = lua_gettop(L);
  struct shs_workspace *workspace = shs_encode_in_workspace(L, 1, 1, &encoding);
  begin_loan(loan, workspace, true);
  replace_with_bytes(L, workspace);
  lua_pushvalue(L, loan_index);
  return 2;
}

static int recall(lua_State *L) {
  luaL_checktype(L, 1, LUA_TUSERDATA);
  return finalize_loan(L);
}

static int copy_arrays(lua_State *L) {
  shs_codec_of(L)->copies_arrays = lua_toboolean(L, 1);
  return 0;
}

static const char *check_bytes(lua_State *L, size_t *length) {
  if (lua_type(L, 1) != LUA_TSTRING)
    shs_lua_refuse(L, 1, "bytes", "a string");
  return lua_tolstring(L, 1, length);
}

/* Reads the list at `index` into a userdata, which it pushes. */
static struct shs_descriptors check_descriptors(lua_State *L, int index) {
  if (!lua_istable(L, index))
    shs_lua_refuse(L, index, "option fds", "a list of descriptors");
  size_t count = lua_objlen(L, index);
  int *fds = lua_newuserdata(L, count * sizeof *fds);
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, index, (int)i + 1);
    fds[i] = (int)shs_lua_check_integer(L, lua_gettop(L), "a descriptor in fds", 0, INT_MAX);
    lua_pop(L, 1);
  }
  return (struct shs_descriptors){fds, count, count};
}

static int decode_with_descriptors(lua_State *L, const char *bytes, size_t length, bool functions) {
  int list = lua_gettop(L);
  struct shs_descriptors descriptors = check_descriptors(L, list);
  lua_pushvalue(L, list);
  lua_rawget(L, LOANS);
  struct loan *loan = lua_touserdata(L, -1);
  int count = shs_lua_decode(L, bytes, length, functions, &descriptors);
  /* The sender has decoded its own message, which uses up the hold. */
  if (count > 0 && loan != NULL)
    end_loan(loan);
  return count;
}

static int decode(lua_State *L) {
  static const char *const keys[] = {"functions", "fds", NULL};
  size_t length;
  const char *bytes = check_bytes(L, &length);
  bool functions = false, has_descriptors = false;
  if (lua_gettop(L) > 1) {
    shs_lua_check_options(L, 2, keys);
    functions = shs_lua_boolean_option(L, 2, "functions", false);
    has_descriptors = shs_lua_push_option(L, 2, "fds");
  }
  int count = has_descriptors ? decode_with_descriptors(L, bytes, length, functions)
                              : shs_lua_decode(L, bytes, length, functions, NULL);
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

static int mark_registered(lua_State *L) {
  shs_codec_mark(L, shs_codec_of(L), lua_topointer(L, 1), SHS_MARK_REGISTERED);
  return 0;
}

static int mark_in_module(lua_State *L) {
  shs_codec_mark(L, shs_codec_of(L), lua_topointer(L, 1), SHS_MARK_IN_MODULE);
  return 0;
}

SHS_LUA_MODULE(serializer) {
  static const luaL_Reg functions[] = {
      {"encode", encode},
      {"decode", decode},
      {"discard", discard},
      {"lend", lend},
      {"recall", recall},
      {"copy_arrays", copy_arrays},
      {"install", install},
      {"mark_registered", mark_registered},
      {"mark_in_module", mark_in_module},
      {NULL, NULL},
  };
  lua_newtable(L);
  lua_pushcfunction(L, push_message);
  lua_newtable(L);
  shs_lua_make_weak(L, "k");
  luaL_setfuncs(L, functions, 2);
  return 1;
}
