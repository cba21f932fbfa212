/* shstore.encode, decode and discard. */
#include <limits.h>

#include "core/base/error.h"
#include "lua/codec/prefix.h"
#include "lua/codec/state.h"
#include "os/system.h"

/* The upvalue of the functions here: a weak table from each list of descriptors to its retainer. */
#define RETAINERS lua_upvalueindex(1)

/* A userdata that keeps a message's memories alive. The descriptors that `fds = true` gives are the
 * storages' own, and must stay open even if the sender releases the storages before it passes them
 * on. */
struct retainer {
  struct shs_descriptors descriptors;
  struct shs_buffer memories;
};

static void fill_retainer(struct retainer *retainer, struct shs_workspace *workspace,
                          bool keeps_all) {
  struct shs_memory **memories = (struct shs_memory **)workspace->memories.bytes;
  size_t kept = 0;
  for (size_t i = 0; i < workspace->outgoing.memory_count; i++) {
    struct shs_memory *memory = memories[i];
    if (keeps_all || memory->kind->method == SHS_FD || memory->kind->method == SHS_FILE) {
      memories[i] = memories[kept];
      memories[kept++] = shs_memory_retain(memory);
    }
  }
  retainer->memories = workspace->memories;
  retainer->memories.length = kept * sizeof(struct shs_memory *);
  workspace->memories = (struct shs_buffer){0};
}

static void empty_retainer(struct retainer *retainer) {
  shs_codec_release_memories(&retainer->memories);
  shs_os_free(retainer->descriptors.fds);
  retainer->descriptors = (struct shs_descriptors){0};
}

static int finalize_retainer(lua_State *L) {
  empty_retainer(lua_touserdata(L, 1));
  return 0;
}

/* Pushes the descriptors of the retainer at `index` as a list, which keeps the retainer. */
static void push_descriptors(lua_State *L, int index) {
  const struct retainer *retainer = lua_touserdata(L, index);
  lua_createtable(L, (int)retainer->descriptors.count, 0);
  for (size_t i = 0; i < retainer->descriptors.count; i++) {
    lua_pushinteger(L, retainer->descriptors.fds[i]);
    lua_rawseti(L, -2, (int)i + 1);
  }
  lua_pushvalue(L, -1);
  lua_pushvalue(L, index);
  lua_rawset(L, RETAINERS);
}

/* A cleanup handler for a message that an error keeps from being returned. A finalizer may have
 * freed its storages by then, so this drops the holds and does not touch the memories. */
static void drop_unsent(struct shs_workspace **workspace) {
  if (*workspace != NULL)
    (void)shs_message_discard((*workspace)->message.bytes, (*workspace)->message.length);
}

/* Encodes the first argument, and pushes it as a string. If `retainer` is the stack index of one,
 * that takes the message's memories, and is pushed too, or else its list of descriptors is. */
static void push_encoded(lua_State *L, const struct shs_encoding *encoding, int retainer) {
  struct shs_workspace *workspace = shs_encode_in_workspace(L, 1, 1, encoding);
  struct shs_workspace *unsent __attribute__((cleanup(drop_unsent), unused)) = workspace;
  int top = lua_gettop(L);
  size_t length = workspace->message.length;
  if (length > SHS_LUA_LONGEST_STRING)
    shs_lua_raise(L, "the message has %zu bytes, and a string can hold %d", length,
                  SHS_LUA_LONGEST_STRING);
  if (retainer != 0)
    fill_retainer(lua_touserdata(L, retainer), workspace, encoding->custody.descriptors == NULL);
  lua_pushlstring(L, (const char *)workspace->message.bytes, length);
  if (encoding->custody.descriptors != NULL)
    push_descriptors(L, retainer);
  else if (retainer != 0)
    lua_pushvalue(L, retainer);
  unsent = NULL;
  shs_workspace_trim(workspace);
  lua_pushvalue(L, top);
  shs_workspace_return(L, workspace);
}

static int encode(lua_State *L) {
  static const char *const keys[] = {"copy", "functions", "fds", NULL};
  int top = lua_gettop(L);
  if (top == 0)
    shs_lua_raise(L, "the value to encode is missing");
  struct shs_encoding encoding = {.custody.keeper = SHS_KEEPER_MESSAGE, .first_name = "value"};
  struct retainer *retainer = NULL;
  if (top > 1) {
    shs_lua_check_options(L, 2, keys);
    encoding.copy = shs_lua_boolean_option(L, 2, "copy", false);
    encoding.functions = shs_lua_boolean_option(L, 2, "functions", false);
    if (shs_lua_boolean_option(L, 2, "fds", false)) {
      retainer = shs_codec_push_zeroed(L, sizeof *retainer, finalize_retainer);
      encoding.custody.descriptors = &retainer->descriptors;
    }
  }
  push_encoded(L, &encoding, retainer != NULL ? top + 1 : 0);
  return retainer != NULL ? 2 : 1;
}

/* encode_retained(value, what): a message with no holds, and a retainer of its memories. It can be
 * decoded any number of times until the retainer is released or collected. */
static int encode_retained(lua_State *L) {
  struct shs_encoding encoding = {.functions = true, .first_name = luaL_checkstring(L, 2)};
  shs_codec_push_zeroed(L, sizeof(struct retainer), finalize_retainer);
  push_encoded(L, &encoding, lua_gettop(L));
  return 2;
}

static int release_retainer(lua_State *L) {
  luaL_checktype(L, 1, LUA_TUSERDATA);
  return finalize_retainer(L);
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

static int decode(lua_State *L) {
  static const char *const keys[] = {"functions", "fds", NULL};
  size_t length;
  const char *bytes = check_bytes(L, &length);
  struct shs_incoming incoming __attribute__((cleanup(shs_incoming_abort)));
  shs_incoming_init(&incoming, bytes, length);
  incoming.is_borrowed = true;
  struct shs_descriptors descriptors;
  struct retainer *retainer = NULL;
  bool functions = false;
  if (lua_gettop(L) > 1) {
    shs_lua_check_options(L, 2, keys);
    functions = shs_lua_boolean_option(L, 2, "functions", false);
    if (shs_lua_push_option(L, 2, "fds")) {
      descriptors = check_descriptors(L, lua_gettop(L));
      incoming.descriptors = &descriptors;
      lua_pushvalue(L, -2);
      lua_rawget(L, RETAINERS);
      retainer = lua_touserdata(L, -1);
    }
  }
  int status = shs_lua_decode_one(L, &incoming, functions ? SHS_DECODE_FUNCTIONS : SHS_DECODE_DATA);
  if (status == -ENOMEM)
    shs_lua_check(L, status);
  if (status < 0)
    return shs_lua_failure(L, status);
  shs_incoming_commit(&incoming);
  /* The sender has decoded its own message, which uses up the hold. */
  if (retainer != NULL)
    empty_retainer(retainer);
  return 1;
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

static int is_quick(lua_State *L) {
  lua_pushboolean(L, shs_codec_of(L)->peeks);
  return 1;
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
      {"encode_retained", encode_retained},
      {"release_retainer", release_retainer},
      {"prefix", shs_lua_new_prefix},
      {"end_prefix", shs_lua_end_prefix},
      {"install", install},
      {"is_quick", is_quick},
      {"mark_registered", mark_registered},
      {"mark_in_module", mark_in_module},
      {NULL, NULL},
  };
  lua_newtable(L);
  lua_newtable(L);
  shs_lua_make_weak(L, "k");
  luaL_setfuncs(L, functions, 1);
  return 1;
}
