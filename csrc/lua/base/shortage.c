/* Finding room for a call that ran out of memory or descriptors. */
#include "core/base/error.h"
#include "core/memory/escrow.h"
#include "lua/base/access.h"

void shs_lua_on_shortage(lua_State *L, bool (*ask)(lua_State *L, int status)) {
  shs_lua_state(L)->ask_for_room = ask;
}

bool shs_lua_collect_for(lua_State *L, int status) {
  if (status != -ENOMEM && status != -ENOSPC && status != -EMFILE && status != -ENFILE &&
      status != -EDQUOT)
    return false;
  struct shs_lua_state *state = shs_lua_state(L);
  shs_lua_drop_held_back(L, state);
  bool may_have_room = shs_lua_collect_fully(L);
  if (state->ask_for_room != NULL && state->ask_for_room(L, status))
    may_have_room = true;
  return shs_escrow_collect() > 0 || may_have_room;
}
