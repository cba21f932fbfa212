/* Telling interruptions from a call's own errors, and the module "shstore.native.guard", which
 * offers that to the library's Lua.
 *
 * Every protected call here has a message handler, which runs where the error was raised and notes
 * its origin. An error is an interruption if a hook raised it, or if the handler never ran. To send
 * one on through outer protected calls, it is raised again from `pass_on`, whose frame their
 * handlers recognise. */
#include "lua/base/interrupt.h"

#include "lua/base/access.h"
#include "lua/base/scope.h"

/* What the message handler saw of the latest error. LuaJIT calls no handler for a finalizer's error
 * or for a lack of memory, so those leave UNSEEN. */
static _Thread_local enum origin { UNSEEN, ORDINARY, IN_HOOK, PASSED_ON } origin;
/* Its address is the registry's key for the message handler. */
static char handler_key;

/* Whether a hook or a finalizer is running. */
static bool is_in_hook(lua_State *L) {
  return shs_lua_is_in_hook(shs_lua_state(L));
}

/* Raises its argument. find_origin treats an error from this function as an interruption. */
static int pass_on(lua_State *L) {
  lua_settop(L, 1);
  return lua_error(L);
}

static enum origin find_origin(lua_State *L) {
  lua_Debug frame;
  if (lua_getstack(L, 1, &frame) && lua_getinfo(L, "f", &frame)) {
    bool was_passed_on = lua_tocfunction(L, -1) == pass_on;
    lua_pop(L, 1);
    if (was_passed_on)
      return PASSED_ON;
  }
  return is_in_hook(L) ? IN_HOOK : ORDINARY;
}

static int note_origin(lua_State *L) {
  origin = find_origin(L);
  return 1;
}

void shs_lua_push_handler(lua_State *L) {
  lua_pushlightuserdata(L, &handler_key);
  lua_rawget(L, LUA_REGISTRYINDEX);
}

static enum shs_call_status classify(lua_State *L, int status) {
  enum origin found = origin;
  origin = UNSEEN;
  /* If the protected call was itself made in a hook, its own errors come from inside one too. */
  bool is_own = found == ORDINARY || status == LUA_ERRERR || (found == IN_HOOK && is_in_hook(L));
  return is_own ? SHS_RAISED : SHS_INTERRUPTED;
}

enum shs_call_status shs_lua_protect_with(lua_State *L, int handler, int arguments, int results) {
  int status = lua_pcall(L, arguments, results, handler);
  return status == 0 ? SHS_RETURNED : classify(L, status);
}

enum shs_call_status shs_lua_protect(lua_State *L, int arguments, int results) {
  int handler = lua_gettop(L) - arguments;
  shs_lua_push_handler(L);
  SHS_ASSERT(handler > 0 && lua_tocfunction(L, -1) == note_origin);
  lua_insert(L, handler);
  enum shs_call_status status = shs_lua_protect_with(L, handler, arguments, results);
  lua_remove(L, handler);
  return status;
}

/* Compares the text, because an error that is raised again no longer has LUA_ERRMEM. */
bool shs_lua_is_out_of_memory(lua_State *L) {
  return lua_type(L, -1) == LUA_TSTRING && strcmp(lua_tostring(L, -1), "not enough memory") == 0;
}

void shs_lua_rethrow(lua_State *L, enum shs_call_status status) {
  SHS_ASSERT(status != SHS_RETURNED);
  if (status == SHS_INTERRUPTED) {
    lua_pushcfunction(L, pass_on);
    lua_insert(L, -2);
    lua_call(L, 1, 0);
  }
  lua_error(L);
  __builtin_unreachable();
}

void shs_lua_call_apart(lua_State *L, int arguments) {
  int function = lua_gettop(L) - arguments, depth = shs_lua_open_scope(L);
  enum shs_call_status status = shs_lua_protect(L, arguments, LUA_MULTRET);
  shs_lua_take_scope(L, depth);
  if (status != SHS_RETURNED) {
    lua_pop(L, 1);
    shs_lua_rethrow(L, status);
  }
  lua_insert(L, function);
}

/* Runs an empty chunk. Hooks fire only in the interpreter, and a new chunk is not compiled yet. */
bool shs_lua_try_hook(lua_State *L) {
  return !shs_lua_has_hook(L) ||
         (luaL_loadbuffer(L, "", 0, "=shstore") == 0 && lua_pcall(L, 0, 0, 0) == 0);
}

void shs_lua_run_hook(lua_State *L) {
  if (!shs_lua_try_hook(L))
    shs_lua_rethrow(L, SHS_INTERRUPTED);
}

/* Returns as pcall does. The results or the error are on the stack from index 2. */
static int return_outcome(lua_State *L, enum shs_call_status status) {
  if (status == SHS_INTERRUPTED)
    shs_lua_rethrow(L, status);
  lua_pushboolean(L, status == SHS_RETURNED);
  lua_replace(L, 1);
  return lua_gettop(L);
}

/* try(fn, ...): as pcall, but interruptions go on. */
static int try_call(lua_State *L) {
  luaL_checkany(L, 1);
  lua_pushnil(L);
  lua_insert(L, 1);
  return return_outcome(L, shs_lua_protect(L, lua_gettop(L) - 2, LUA_MULTRET));
}

/* Its upvalues are the program's handler, and whether the call was made in a hook. */
static int note_and_handle(lua_State *L) {
  enum origin found = find_origin(L);
  if (found == ORDINARY || (found == IN_HOOK && lua_toboolean(L, lua_upvalueindex(2)))) {
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushvalue(L, 1);
    lua_pushinteger(L, 1);
    lua_call(L, 2, 1);
  }
  origin = found;
  return 1;
}

static enum shs_call_status call_with_handler(lua_State *L) {
  luaL_checkany(L, 2);
  lua_pushvalue(L, 1);
  lua_pushboolean(L, is_in_hook(L));
  lua_pushcclosure(L, note_and_handle, 2);
  lua_replace(L, 1);
  return shs_lua_protect_with(L, 1, lua_gettop(L) - 2, LUA_MULTRET);
}

/* try_with(handler, fn, ...): the same for xpcall. The handler also gets the number of frames that
 * lie between it and the error. */
static int try_with(lua_State *L) {
  return return_outcome(L, call_with_handler(L));
}

/* try_job(handler, fn, ...): the same, but a lack of memory is the function's own failure, as it
 * would be in a worker. */
static int try_job(lua_State *L) {
  enum shs_call_status status = call_with_handler(L);
  bool is_own = status == SHS_INTERRUPTED && shs_lua_is_out_of_memory(L);
  return return_outcome(L, is_own ? SHS_RAISED : status);
}

/* finally(cleanup, fn, ...): gives what fn does, after running cleanup to its end. A cleanup that
 * is interrupted is run once more, so it must be repeatable. */
static int finally(lua_State *L) {
  luaL_checkany(L, 2);
  enum shs_call_status status = shs_lua_protect(L, lua_gettop(L) - 2, LUA_MULTRET);
  luaL_checkstack(L, 4, NULL);
  lua_pushvalue(L, 1);
  enum shs_call_status cleaned = shs_lua_protect(L, 0, 0);
  if (cleaned == SHS_INTERRUPTED) {
    lua_pushvalue(L, 1);
    lua_call(L, 0, 0);
  }
  if (cleaned != SHS_RETURNED || status != SHS_RETURNED)
    shs_lua_rethrow(L, cleaned != SHS_RETURNED ? cleaned : status);
  return lua_gettop(L) - 1;
}

/* rethrow(error): for a function that may yield, and so needs Lua's own xpcall. With `note` as the
 * handler of that, this raises what it caught again, as the kind that it was. */
static int rethrow(lua_State *L) {
  lua_settop(L, 1);
  shs_lua_rethrow(L, classify(L, LUA_ERRRUN));
}

/* apart(fn, ...): as shs_lua_call_apart. */
static int apart(lua_State *L) {
  luaL_checkany(L, 1);
  shs_lua_call_apart(L, lua_gettop(L) - 1);
  return lua_gettop(L);
}

/* commit(table, key, value, ...): sets the field and returns the rest. No hook runs inside a C
 * function, so a Lua function that ends in a tail call to this one either does both or neither. */
static int commit(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_checkany(L, 3);
  lua_pushvalue(L, 2);
  lua_pushvalue(L, 3);
  lua_rawset(L, 1);
  return lua_gettop(L) - 3;
}

/* commit_error(table, key, value, error): the same, but it raises the error. */
static int commit_error(lua_State *L) {
  lua_settop(L, 4);
  commit(L);
  return lua_error(L);
}

/* commit_call(table, key, fn): sets the field to what fn returns, with no hook in between. */
static int commit_call(lua_State *L) {
  lua_settop(L, 3);
  lua_call(L, 0, 1);
  return commit(L);
}

SHS_LUA_MODULE(guard) {
  static const luaL_Reg functions[] = {{"try", try_call},
                                       {"try_with", try_with},
                                       {"try_job", try_job},
                                       {"finally", finally},
                                       {"note", note_origin},
                                       {"rethrow", rethrow},
                                       {"apart", apart},
                                       {"commit", commit},
                                       {"commit_call", commit_call},
                                       {"commit_error", commit_error},
                                       {NULL, NULL}};
  shs_lua_require(L, "shstore.native.access");
  lua_pushlightuserdata(L, &handler_key);
  lua_pushcfunction(L, note_origin);
  lua_rawset(L, LUA_REGISTRYINDEX);
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  return 1;
}
