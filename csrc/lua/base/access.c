/* Releasing objects safely. Element accesses are written in Lua, so that they compile, and use a
 * raw pointer. A finalizer or a hook can run between any two of their instructions, and release or
 * resize the storage.
 *
 * Guarding each access would slow every loop, so the code that releases does the work instead. In a
 * finalizer or a hook, it searches the Lua stack for an interrupted access to the same memory. If
 * there is one, it holds the memory back in a hidden view, and sets `held_back.any`. The access
 * tests that flag before and after it uses its pointer. If it is set, the access starts again in C,
 * which drops the view. */
#include "lua/base/access.h"

#include "core/base/error.h"
#include "core/sharing.h"
#include "lua/base/userdata.h"

static void let_go(struct shs_lua_object *object, enum shs_lifetime lifetime) {
  struct shs_storage *storage = &object->api.value;
  if (storage->memory == NULL)
    return;
  object->lifetime = (uint8_t)lifetime;
  shs_pacing_depart(&object->state->pacing, storage->memory, false);
  shs_api_empty(&object->api);
}

static bool is_accessor(lua_State *L, lua_Debug *frame) {
  shs_lua_push_slot(L, SHS_SLOT_ACCESSORS);
  lua_getinfo(L, "f", frame);
  lua_rawget(L, -2);
  bool found = lua_toboolean(L, -1);
  lua_pop(L, 2);
  return found;
}

static bool has_self_on(lua_State *L, const lua_Debug *frame, const struct shs_memory *memory) {
  if (lua_getlocal(L, frame, 1) == NULL)
    return false;
  const struct shs_storage *self = shs_lua_peek_object(L, -1);
  lua_pop(L, 1);
  return self != NULL && self->memory == memory;
}

/* Whether a function lower on the stack is an accessor whose first argument has `memory`. */
static bool is_in_use(lua_State *L, const struct shs_memory *memory) {
  lua_Debug frame;
  for (int level = 1; lua_getstack(L, level, &frame); level++)
    if (has_self_on(L, &frame, memory) && is_accessor(L, &frame))
      return true;
  return false;
}

static bool is_main_thread(lua_State *L) {
  bool is_main = lua_pushthread(L);
  lua_pop(L, 1);
  return is_main;
}

static void set_flag(lua_State *L, struct shs_lua_state *state, bool has_held_back) {
  shs_lua_push_slot_of(L, state, SHS_SLOT_HELD_BACK);
  lua_pushboolean(L, has_held_back);
  lua_setfield(L, -2, "any");
  lua_pop(L, 1);
  state->has_held_back = has_held_back;
}

void shs_lua_hold_back(lua_State *L, int index) {
  SHS_ASSERT(shs_lua_is_in_hook(shs_lua_state(L)));
  const struct shs_storage *object = lua_touserdata(L, index);
  struct shs_lua_state *state = shs_lua_state_of(object);
  /* In a coroutine that a finalizer resumed, the stack does not show the interrupted code. So
   * outside the main thread, the memory is always held back. */
  if (object->memory == NULL || (is_main_thread(L) && !is_in_use(L, object->memory)))
    return;
  index = shs_lua_absolute(L, index);
  shs_lua_push_slot_of(L, state, SHS_SLOT_HELD_BACK);
  struct shs_storage *view = shs_lua_push_bare(L, state);
  lua_getmetatable(L, index);
  lua_setmetatable(L, -2);
  lua_getfenv(L, index); /* the owner of wrapped memory */
  lua_setfenv(L, -2);
  if (object->memory != NULL)
    shs_storage_view(object, view);
  lua_rawseti(L, -2, (int)lua_objlen(L, -2) + 1);
  lua_pop(L, 1);
  set_flag(L, state, true);
}

void shs_lua_drop_held_back(lua_State *L, struct shs_lua_state *state) {
  if (!state->has_held_back || shs_lua_is_in_hook(state))
    return;
  set_flag(L, state, false);
  shs_lua_push_slot_of(L, state, SHS_SLOT_HELD_BACK);
  for (int i = (int)lua_objlen(L, -1); i > 0; i--) {
    lua_rawgeti(L, -1, i);
    shs_lua_release_object(L, -1);
    lua_pushnil(L);
    lua_rawseti(L, -3, i);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
}

bool shs_lua_release_quickly(struct shs_lua_object *object, enum shs_lifetime lifetime) {
  if (shs_lua_is_wrapped(&object->api.value) || shs_lua_is_in_hook(object->state) ||
      object->state->has_held_back)
    return false;
  let_go(object, lifetime);
  return true;
}

void shs_lua_release_object(lua_State *L, int index) {
  SHS_ASSERT(shs_lua_peek_object(L, index) != NULL);
  struct shs_lua_object *object = lua_touserdata(L, index);
  shs_lua_before_change(L, index, object->state);
  if (shs_lua_is_wrapped(&object->api.value)) {
    index = shs_lua_absolute(L, index);
    lua_pushvalue(L, LUA_GLOBALSINDEX);
    lua_setfenv(L, index);
  }
  let_go(object, SHS_LIFETIME_RELEASED);
}

static bool is_held_back(lua_State *L, const struct shs_memory *memory) {
  bool found = false;
  shs_lua_push_slot(L, SHS_SLOT_HELD_BACK);
  for (int i = (int)lua_objlen(L, -1); i > 0 && !found; i--) {
    lua_rawgeti(L, -1, i);
    found = ((const struct shs_storage *)lua_touserdata(L, -1))->memory == memory;
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
  return found;
}

/* Sharing may move the memory, and a view would move with it instead of keeping the old bytes. So
 * under an interrupted access the move is refused, as it is after `data`. */
int shs_lua_share(lua_State *L, const struct shs_storage *object, const struct shs_placement *to,
                  char handle[SHS_MAX_HANDLE]) {
  SHS_ASSERT(object->memory != NULL);
  struct shs_memory *memory = object->memory;
  bool must_stay = shs_lua_is_in_hook(shs_lua_state_of(object)) &&
                   !shs_memory_has(memory, SHS_MEMORY_EXPOSED) &&
                   (is_in_use(L, memory) || is_held_back(L, memory));
  if (!must_stay)
    return shs_share(object, to, handle);
  shs_memory_mark(memory, SHS_MEMORY_EXPOSED);
  int status = shs_share(object, to, handle);
  atomic_fetch_and(&memory->flags, ~(uint32_t)SHS_MEMORY_EXPOSED);
  if (status != -EBUSY)
    return status;
  return shs_fail(EBUSY, "cannot move this memory from a finalizer or a hook that has interrupted "
                         "a use of it: share it earlier");
}

static void prepare(lua_State *L, struct shs_lua_state *state) {
  lua_newtable(L);
  shs_lua_set_slot(L, SHS_SLOT_ACCESSORS);
  lua_createtable(L, 0, 1);
  shs_lua_set_slot(L, SHS_SLOT_HELD_BACK);
  set_flag(L, state, false);
  state->hook_flags = shs_lua_hook_flags(L);
}

/* `accessors` is a set of the functions that keep a pointer into their first argument while
 * finalizers can run. Those in Lua test `held_back.any` after they have worked the pointer out, and
 * again after using it. */
SHS_LUA_MODULE(access) {
  struct shs_lua_state *state = shs_lua_state(L);
  if (state->hook_flags == NULL)
    prepare(L, state);
  lua_newtable(L);
  shs_lua_push_slot(L, SHS_SLOT_ACCESSORS);
  lua_setfield(L, -2, "accessors");
  shs_lua_push_slot(L, SHS_SLOT_HELD_BACK);
  lua_setfield(L, -2, "held_back");
  return 1;
}
