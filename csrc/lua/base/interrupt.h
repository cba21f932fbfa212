/* Interruptions: the errors that can arrive in the middle of any call, and are not that call's own.
 * They come from a debug hook (which is how luajit raises Ctrl-C), from a finalizer, or from Lua's
 * memory running out. They are never taken for the failure of a job, a sample or a message. */
#ifndef SHS_LUA_INTERRUPT_H
#define SHS_LUA_INTERRUPT_H

#include "lua/binding.h"

enum shs_call_status { SHS_RETURNED, SHS_RAISED, SHS_INTERRUPTED };

/* As lua_pcall, but it tells the function's own errors from interruptions. The module
 * "shstore.native.guard" must have been loaded. */
enum shs_call_status shs_lua_protect(lua_State *L, int arguments, int results);
/* The same for many calls in a row, with the handler pushed once and left at that index. */
void shs_lua_push_handler(lua_State *L);
enum shs_call_status shs_lua_protect_with(lua_State *L, int handler, int arguments, int results);
/* Whether the interruption on top of the stack is a lack of memory. */
bool shs_lua_is_out_of_memory(lua_State *L);
/* Raises the error on top of the stack again, as the kind that it was. */
_Noreturn void shs_lua_rethrow(lua_State *L, enum shs_call_status status);
/* As lua_call for all results, but the storages that the call makes join no scope. They come as a
 * list, or nil for none, before the results. */
void shs_lua_call_apart(lua_State *L, int arguments);

static inline bool shs_lua_has_hook(lua_State *L) {
  return lua_gethookmask(L) != 0;
}
/* Gives a pending hook, such as Ctrl-C's, the chance to run during a wait. The hook may raise, or
 * do anything else, such as release the caller's objects. */
void shs_lua_run_hook(lua_State *L);
/* The same, but it returns false with the error on the stack. */
bool shs_lua_try_hook(lua_State *L);

#endif
