/* The userdata behind storages, channels and the rest, which are all called objects. object.c makes
 * them, and access.c releases them. */
#ifndef SHS_LUA_USERDATA_H
#define SHS_LUA_USERDATA_H

#include "lua/base/state.h"

void shs_lua_push_new_metatable(lua_State *L, int slot);

/* Pushes the metatable that a slot holds, and makes it the first time. */
static inline void shs_lua_push_metatable_in(lua_State *L, const struct shs_lua_state *state,
                                             int slot) {
  if (state->slots[slot] != LUA_REFNIL)
    shs_lua_push_slot_of(L, state, slot);
  else
    shs_lua_push_new_metatable(L, slot);
}

static inline bool shs_lua_is_wrapped(const struct shs_storage *object) {
  return object->memory != NULL && object->memory->kind->method == SHS_WRAPPED;
}

#endif
