#include "lua/luajit/forked.h"

/* LuaJIT's flags for a running hook, VM event handler and finalizer. They share a byte with the
 * hook's mask. While any is set, no hook is called or nothing is compiled. */
#define INSIDE_CALLBACK 0x70

static char main_thread_key;

void shs_lua_note_main_thread(lua_State *L) {
  lua_pushlightuserdata(L, &main_thread_key);
  if (lua_pushthread(L))
    lua_rawset(L, LUA_REGISTRYINDEX);
  else
    lua_pop(L, 2);
}

static lua_State *move_to_main_thread(lua_State *L) {
  lua_pushlightuserdata(L, &main_thread_key);
  lua_rawget(L, LUA_REGISTRYINDEX);
  lua_State *thread = lua_tothread(L, -1);
  lua_pop(L, 1);
  if (thread == NULL || thread == L || !lua_checkstack(thread, LUA_MINSTACK))
    return L;
  lua_pushvalue(L, LUA_GLOBALSINDEX);
  lua_xmove(L, thread, 2);
  lua_replace(thread, LUA_GLOBALSINDEX);
  return thread;
}

static void never_called(lua_State *L, lua_Debug *frame) {
  (void)L;
  (void)frame;
}

/* No function reaches that byte. It follows the empty string, which is part of the global state.
 * Gives NULL unless the byte there changes with the hook's mask. It removes the hook. */
static uint8_t *find_hook_flags(lua_State *L) {
  lua_pushliteral(L, "");
  uint8_t *flags = (uint8_t *)lua_tostring(L, -1) + 1;
  lua_pop(L, 1);
  lua_sethook(L, never_called, LUA_MASKCALL | LUA_MASKLINE, 0);
  bool follows = (*flags & ~INSIDE_CALLBACK) == (LUA_MASKCALL | LUA_MASKLINE);
  lua_sethook(L, NULL, 0, 0);
  return follows && (*flags & ~INSIDE_CALLBACK) == 0 ? flags : NULL;
}

/* A hook that made the pool is dropped, or it would make another in each worker. */
static void leave_callback(lua_State *L) {
  lua_Hook hook = lua_gethook(L);
  int mask = lua_gethookmask(L), count = lua_gethookcount(L);
  uint8_t *flags = find_hook_flags(L);
  if (flags != NULL && *flags != 0)
    *flags = 0;
  else
    lua_sethook(L, hook, mask, count);
}

/* Until an error is thrown, LuaJIT takes any error for a failure of the handler that is running. */
static void leave_message_handler(lua_State *L) {
  if (lua_status(L) == LUA_ERRERR && lua_cpcall(L, lua_error, NULL) != 0)
    lua_pop(L, 1);
}

lua_State *shs_lua_abandon_context(lua_State *L) {
  leave_callback(L);
  L = move_to_main_thread(L);
  leave_message_handler(L);
  lua_gc(L, LUA_GCRESTART, -1);
  return L;
}
