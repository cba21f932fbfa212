/* Keeps memory in place under an element access that a finalizer or a hook has interrupted. */
#ifndef SHS_LUA_ACCESS_H
#define SHS_LUA_ACCESS_H

#include "core/sharing/handle.h"
#include "lua/base/state.h"
#include "lua/luajit/running.h"

/* Whether this code runs inside a finalizer or a hook. */
static inline bool shs_lua_is_in_hook(const struct shs_lua_state *state) {
  return state->hook_flags != NULL && (*state->hook_flags & SHS_LUA_HOOK_ACTIVE) != 0;
}

void shs_lua_hold_back(lua_State *L, int index);
/* Drops the memory that was held back, unless an interrupted access may still be using it. */
void shs_lua_drop_held_back(lua_State *L, struct shs_lua_state *state);

/* Call this before releasing or replacing the memory of the object at `index`. Inside a finalizer
 * or a hook, it may run finalizers and raise. */
static inline void shs_lua_before_change(lua_State *L, int index, struct shs_lua_state *state) {
  if (shs_lua_is_in_hook(state))
    shs_lua_hold_back(L, index);
  else if (state->has_held_back)
    shs_lua_drop_held_back(L, state);
}

/* shs_share, for the payload of a live object. */
int shs_lua_share(lua_State *L, const struct shs_storage *object, const struct shs_placement *to,
                  char handle[SHS_MAX_HANDLE]);

#endif
