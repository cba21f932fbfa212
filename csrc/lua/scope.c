/* Scopes, and the module "shstore.native.scope". lua/shstore/scope.lua works on the same tables:
 *
 *   stack = { [0] = depth, list, ... }       a coroutine's scopes; lists past the depth are spares
 *   list = { [0] = last index, limit, whether a finalizer or hook opened it, member, ... }
 *
 * Members are held weakly, so the collector still takes what a long scope drops, and a scope whose
 * coroutine was abandoned keeps nothing alive. */
#include "lua/scope.h"

#include "lua/access.h"

enum { DEPTH = 0 };
enum { LAST = 0, LIMIT = 1, INTERRUPTS = 2, EMPTY = 2 };
/* A list is first compacted at this length. */
#define LEAST_LIMIT 256

static int get_integer(lua_State *L, int table, int key) {
  lua_rawgeti(L, table, key);
  int value = (int)lua_tointeger(L, -1);
  lua_pop(L, 1);
  return value;
}

/* The index is an absolute one. */
static void set_integer(lua_State *L, int table, int key, int value) {
  lua_pushinteger(L, value);
  lua_rawseti(L, table, key);
}

/* Lists */

static void push_list(lua_State *L) {
  lua_createtable(L, EMPTY + 2, 0);
  set_integer(L, lua_gettop(L), LAST, EMPTY);
  set_integer(L, lua_gettop(L), LIMIT, LEAST_LIMIT);
  shs_lua_push_slot(L, SHS_SLOT_LIST_METATABLE);
  lua_setmetatable(L, -2);
}

static bool is_list(lua_State *L, int index) {
  if (!lua_istable(L, index) || !lua_getmetatable(L, index))
    return false;
  shs_lua_push_slot(L, SHS_SLOT_LIST_METATABLE);
  bool matches = lua_rawequal(L, -1, -2);
  lua_pop(L, 2);
  return matches;
}

static bool is_scoped(const struct shs_lua_object *object) {
  return object != NULL && object->lifetime == SHS_LIFETIME_GOING_ON && !object->is_kept;
}

/* Drops the members that were collected, released or kept, and gives the new last index. */
static int compact(lua_State *L, int list, int last) {
  int kept = EMPTY;
  for (int i = EMPTY + 1; i <= last; i++) {
    lua_rawgeti(L, list, i);
    if (is_scoped(lua_touserdata(L, -1)))
      lua_rawseti(L, list, ++kept);
    else
      lua_pop(L, 1);
  }
  set_integer(L, list, LAST, kept);
  set_integer(L, list, LIMIT, kept > LEAST_LIMIT / 2 ? 2 * kept : LEAST_LIMIT);
  return kept;
}

/* Pops an object into the list. */
static void append(lua_State *L, int list) {
  int last = get_integer(L, list, LAST);
  if (last >= get_integer(L, list, LIMIT))
    last = compact(L, list, last);
  lua_rawseti(L, list, last + 1);
  set_integer(L, list, LAST, last + 1);
}

static bool ends_with_scope(const struct shs_lua_object *object) {
  return is_scoped(object) && object->api.value.layout.content == SHS_ARRAY &&
         object->api.value.memory != NULL;
}

/* For the FFI. It gives false if it could not. */
static bool release_quickly(void *object) {
  return !ends_with_scope(object) || shs_lua_release_quickly(object, SHS_LIFETIME_SCOPE_ENDED);
}

static void release_member(lua_State *L, int index) {
  struct shs_lua_object *object = lua_touserdata(L, index);
  if (release_quickly(object))
    return;
  shs_lua_release_object(L, index);
  object->lifetime = SHS_LIFETIME_SCOPE_ENDED;
}

/* Where a list's members go when it is emptied. The numbers are stack indices. */
struct fate {
  bool all_survive;
  int survivors; /* 0, or a table whose keys survive */
  int heir;      /* 0, or the list that takes the survivors */
};

static bool survives(lua_State *L, struct fate fate) {
  if (fate.survivors == 0)
    return fate.all_survive;
  lua_pushvalue(L, -1);
  lua_rawget(L, fate.survivors);
  bool found = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return found;
}

/* Only an heir can make this raise, and all the members are then still listed. */
static void empty(lua_State *L, int list, struct fate fate) {
  for (int i = get_integer(L, list, LAST); i > EMPTY; i--) {
    lua_rawgeti(L, list, i);
    if (!lua_isnil(L, -1)) {
      if (!survives(L, fate)) {
        release_member(L, -1);
      } else if (fate.heir != 0) {
        lua_pushvalue(L, -1);
        append(L, fate.heir);
      }
    }
    lua_pop(L, 1);
  }
  set_integer(L, list, LAST, EMPTY);
}

/* Stacks */

/* Pushes the running coroutine's stack, or nil, and gives its depth. */
static int push_stack(lua_State *L, const struct shs_lua_state *state) {
  if (!state->has_scopes) {
    lua_pushnil(L);
    return 0;
  }
  shs_lua_push_slot_of(L, state, SHS_SLOT_SCOPE_STACKS);
  lua_pushthread(L);
  lua_rawget(L, -2);
  lua_replace(L, -2);
  return lua_isnil(L, -1) ? 0 : get_integer(L, -1, DEPTH);
}

/* What a finalizer makes does not belong to the scope that it happens to interrupt. */
static bool takes_members(lua_State *L, const struct shs_lua_state *state, int list) {
  if (!shs_lua_is_interrupting(state))
    return true;
  lua_rawgeti(L, list, INTERRUPTS);
  bool interrupts = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return interrupts;
}

/* Pushes the list of a scope that takes members, and gives its index; or gives 0. */
static int push_heir(lua_State *L, const struct shs_lua_state *state, int stack, int depth) {
  if (depth == 0)
    return 0;
  lua_rawgeti(L, stack, depth);
  int list = lua_gettop(L);
  return takes_members(L, state, list) ? list : 0;
}

/* The same for the innermost scope. It pushes up to two values. */
static int push_innermost(lua_State *L, const struct shs_lua_state *state) {
  int depth = push_stack(L, state);
  return push_heir(L, state, lua_gettop(L), depth);
}

static void push_weak_table(lua_State *L, const char *mode) {
  lua_newtable(L);
  shs_lua_make_weak(L, mode);
}

/* Until a state's first scope, neither half looks for one when it makes an object. */
static void announce_coroutine(lua_State *L) {
  shs_lua_push_slot(L, SHS_SLOT_SCOPE_MODULE);
  lua_getfield(L, -1, "threads");
  lua_pushnumber(L, (lua_Number)(uintptr_t)L);
  lua_pushthread(L);
  lua_rawset(L, -3);
  lua_pushboolean(L, true);
  lua_setfield(L, -3, "in_use");
  lua_pop(L, 2);
  shs_lua_state(L)->has_scopes = true;
}

static void push_new_stack(lua_State *L) {
  announce_coroutine(L);
  lua_createtable(L, 2, 0);
  set_integer(L, lua_gettop(L), DEPTH, 0);
  shs_lua_push_slot(L, SHS_SLOT_SCOPE_STACKS);
  lua_pushthread(L);
  lua_pushvalue(L, -3);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

int shs_lua_open_scope(lua_State *L) {
  const struct shs_lua_state *state = shs_lua_state(L);
  int depth = push_stack(L, state) + 1, stack = lua_gettop(L);
  if (lua_isnil(L, stack)) {
    push_new_stack(L);
    lua_replace(L, stack);
  }
  lua_rawgeti(L, stack, depth);
  if (lua_isnil(L, -1)) {
    push_list(L);
    lua_pushvalue(L, -1);
    lua_rawseti(L, stack, depth);
  }
  lua_pushboolean(L, shs_lua_is_interrupting(state));
  lua_rawseti(L, -2, INTERRUPTS);
  set_integer(L, stack, DEPTH, depth);
  lua_settop(L, stack - 1);
  return depth;
}

/* A scope stays open until it is empty, so that closing it again after an error finishes the job.
 */
static void close_scopes(lua_State *L, int depth, int survivors) {
  const struct shs_lua_state *state = shs_lua_state(L);
  int open = push_stack(L, state), stack = lua_gettop(L);
  for (; open >= depth && open > 0; open--) {
    lua_rawgeti(L, stack, open);
    int heir = survivors != 0 ? push_heir(L, state, stack, open - 1) : 0;
    empty(L, stack + 1, (struct fate){.survivors = survivors, .heir = heir});
    set_integer(L, stack, DEPTH, open - 1);
    lua_settop(L, stack);
  }
  lua_pop(L, 1);
}

void shs_lua_close_scope(lua_State *L, int depth) {
  close_scopes(L, depth, 0);
}

void shs_lua_take_scope(lua_State *L, int depth) {
  close_scopes(L, depth + 1, 0);
  const struct shs_lua_state *state = shs_lua_state(L);
  int open = push_stack(L, state), stack = lua_gettop(L);
  lua_pushnil(L);
  if (open == depth && open > 0) {
    set_integer(L, stack, DEPTH, depth - 1);
    lua_rawgeti(L, stack, depth);
    if (get_integer(L, -1, LAST) > EMPTY) {
      lua_replace(L, -2);
      /* The Lua half may have been interrupted when it had just seen that there was a spare. */
      if (shs_lua_is_interrupting(state))
        push_list(L);
      else
        lua_pushnil(L);
      lua_rawseti(L, stack, depth);
    } else {
      lua_pop(L, 1);
    }
  }
  lua_replace(L, stack);
}

void shs_lua_enlist(lua_State *L, const struct shs_lua_state *state) {
  int object = lua_gettop(L), list = push_innermost(L, state);
  if (list != 0) {
    lua_pushvalue(L, object);
    append(L, list);
  }
  lua_settop(L, object);
}

void shs_lua_adopt(lua_State *L, int index) {
  int top = lua_gettop(L);
  index = shs_lua_absolute(L, index);
  if (is_list(L, index)) {
    empty(L, index,
          (struct fate){.all_survive = true, .heir = push_innermost(L, shs_lua_state(L))});
  } else if (shs_lua_peek_object(L, index) != NULL) {
    lua_pushvalue(L, index);
    shs_lua_enlist(L, shs_lua_state(L));
  }
  lua_settop(L, top);
}

void shs_lua_release_members(lua_State *L, int index) {
  if (is_list(L, index))
    empty(L, shs_lua_absolute(L, index), (struct fate){0});
  else if (shs_lua_peek_object(L, index) != NULL)
    release_member(L, index);
}

void shs_lua_forget_scopes(lua_State *L) {
  shs_lua_push_slot(L, SHS_SLOT_SCOPE_STACKS);
  if (lua_istable(L, -1)) {
    for (lua_pushnil(L); lua_next(L, -2);) {
      lua_pop(L, 1);
      lua_pushvalue(L, -1);
      lua_pushnil(L);
      lua_rawset(L, -4);
    }
  }
  lua_pop(L, 1);
}

const char *shs_lua_release_note(const struct shs_storage *object) {
  if (((const struct shs_lua_object *)object)->lifetime != SHS_LIFETIME_SCOPE_ENDED)
    return "";
  return ": its scope has ended (to use it afterwards, call its keep method in time)";
}

/* Survivors */

/* The keys of `found` are the tables and objects met so far. Its array queues those tables. */
struct search {
  int found, queued;
};

/* Pops a value. */
static void meet(lua_State *L, struct search *search) {
  int top = lua_gettop(L), type = lua_type(L, top);
  if (type == LUA_TTABLE || type == LUA_TUSERDATA) {
    if (!survives(L, (struct fate){.survivors = search->found})) {
      lua_pushvalue(L, top);
      lua_pushboolean(L, true);
      lua_rawset(L, search->found);
      if (type == LUA_TTABLE)
        lua_rawseti(L, search->found, ++search->queued);
    }
  }
  lua_settop(L, top - 1);
}

/* Pushes a table whose keys include every object in the values from `first` on, or in their keys
 * and values at any depth. No finalizer can run, and change a table, once the search has begun. */
static int push_survivors(lua_State *L, int first) {
  lua_createtable(L, 2, 4);
  struct search search = {.found = lua_gettop(L)};
  for (int i = first; i < search.found; i++) {
    lua_pushvalue(L, i);
    meet(L, &search);
  }
  for (int next = 1; next <= search.queued; next++) {
    lua_rawgeti(L, search.found, next);
    for (lua_pushnil(L); lua_next(L, -2);) {
      meet(L, &search);
      lua_pushvalue(L, -1);
      meet(L, &search);
    }
    lua_pop(L, 1);
  }
  return search.found;
}

static bool can_hold_objects(lua_State *L, int first) {
  for (int i = lua_gettop(L); i >= first; i--)
    if (lua_type(L, i) == LUA_TTABLE || lua_type(L, i) == LUA_TUSERDATA)
      return true;
  return false;
}

/* The module */

static int scope_open(lua_State *L) {
  lua_pushinteger(L, shs_lua_open_scope(L));
  return 1;
}

/* close(depth, ...) */
static int scope_close(lua_State *L) {
  close_scopes(L, (int)lua_tointeger(L, 1), can_hold_objects(L, 2) ? push_survivors(L, 2) : 0);
  return 0;
}

static int scope_take(lua_State *L) {
  shs_lua_take_scope(L, (int)lua_tointeger(L, 1));
  return 1;
}

static int scope_adopt(lua_State *L) {
  shs_lua_adopt(L, 1);
  return 0;
}

static int scope_release(lua_State *L) {
  shs_lua_release_members(L, 1);
  return 0;
}

static int scope_stack(lua_State *L) {
  push_stack(L, shs_lua_state(L));
  return 1;
}

static int storage_keep(lua_State *L) {
  if (shs_lua_peek_object(L, 1) == NULL)
    shs_lua_refuse(L, 1, "self", "a storage");
  struct shs_lua_object *self = lua_touserdata(L, 1);
  if (self->api.value.memory == NULL || self->api.value.layout.content != SHS_ARRAY)
    shs_lua_check_storage(L, 1, "self");
  self->is_kept = true;
  return shs_lua_return_self(L);
}

SHS_LUA_MODULE(scope) {
  static const luaL_Reg functions[] = {{"open", scope_open},       {"close", scope_close},
                                       {"take", scope_take},       {"adopt", scope_adopt},
                                       {"stack", scope_stack},     {"keep", storage_keep},
                                       {"release", scope_release}, {NULL, NULL}};
  static const struct shs_ffi_function fast[] = {SHS_FFI(bool, release_quickly, (void *)),
                                                 {NULL, NULL, NULL}};
  shs_lua_push_slot(L, SHS_SLOT_SCOPE_MODULE);
  if (lua_istable(L, -1))
    return 1;
  shs_lua_push_ffi(L, fast);
  luaL_register(L, NULL, functions);
  push_weak_table(L, "k");
  lua_pushvalue(L, -1);
  shs_lua_set_slot(L, SHS_SLOT_SCOPE_STACKS);
  lua_setfield(L, -2, "stacks");
  push_weak_table(L, "v");
  lua_getmetatable(L, -1);
  shs_lua_set_slot(L, SHS_SLOT_LIST_METATABLE);
  lua_setfield(L, -2, "threads");
  lua_pushboolean(L, false);
  lua_setfield(L, -2, "in_use");
  const void *running = shs_lua_find_running(L);
  if (running != NULL) {
    lua_pushlightuserdata(L, (void *)running);
    lua_setfield(L, -2, "running");
  }
  lua_pushvalue(L, -1);
  shs_lua_set_slot(L, SHS_SLOT_SCOPE_MODULE);
  return 1;
}
