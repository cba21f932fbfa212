#include "lua/luajit/forked.h"

#include "lua/luajit/running.h"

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

/* Clears the flags of a callback that will never return. The hook is removed too, since one that
 * made the pool would make another in each worker. */
static void leave_callback(lua_State *L) {
  uint8_t *flags = shs_lua_find_hook_flags(L);
  if (flags == NULL || (*flags & INSIDE_CALLBACK) == 0)
    return;
  lua_sethook(L, NULL, 0, 0);
  *flags &= (uint8_t)~INSIDE_CALLBACK;
}

/* Inside a message handler, LuaJIT reports any error as a failure of that handler. Throwing and
 * catching one error ends that state. */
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
