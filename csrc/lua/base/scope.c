/* Scopes, and the module "shstore.native.scope". lua/shstore/scope.lua works on the same data.
 *
 * Each coroutine that has opened a scope has a table. Index 0 has its `struct shs_scope_stack`. For
 * each depth d that it has reached, index -d has a `struct scope`, and index d may have that
 * scope's list of members. The next scope at that depth reuses both. A list can also be taken out
 * of its scope, and then has its own length at index 0.
 *
 * Members are held weakly, so the collector still frees what a long scope drops, and a scope whose
 * coroutine was abandoned keeps nothing alive. */
#include "lua/base/scope.h"

#include "lua/base/access.h"

enum { STACK = 0, LENGTH = 0 };
/* A list is first compacted at this length. */
#define LEAST_LIMIT 256

struct scope {
  struct scope *outer, *inner;
  int depth, length, limit;
  bool interrupts; /* whether a finalizer or a hook opened it */
};

struct shs_scope_stack {
  struct scope *innermost;
  struct scope bottom; /* stands for no scope */
};

/* Lists */

/* The slot for the length is made now, so that taking the list allocates nothing. */
static void push_list(lua_State *L) {
  lua_createtable(L, 2, 0);
  lua_pushinteger(L, 0);
  lua_rawseti(L, -2, LENGTH);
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

/* Drops the members that were collected, released or kept. */
static void compact(lua_State *L, struct scope *scope, int list) {
  int kept = 0;
  for (int i = 1; i <= scope->length; i++) {
    lua_rawgeti(L, list, i);
    if (is_scoped(lua_touserdata(L, -1)))
      lua_rawseti(L, list, ++kept);
    else
      lua_pop(L, 1);
  }
  scope->length = kept;
  scope->limit = kept > LEAST_LIMIT / 2 ? 2 * kept : LEAST_LIMIT;
}

/* Pops an object into the scope's list. */
static void append(lua_State *L, struct scope *scope, int list) {
  SHS_ASSERT(scope->depth > 0 && is_list(L, list));
  if (scope->length >= scope->limit)
    compact(L, scope, list);
  lua_rawseti(L, list, scope->length + 1);
  scope->length++;
}

static bool ends_with_scope(const struct shs_lua_object *object) {
  return is_scoped(object) && object->api.value.layout.content == SHS_ARRAY &&
         object->api.value.memory != NULL;
}

/* For the FFI. It gives false if the release needs release_member. */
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
  int survivors;      /* 0, or a table whose keys survive */
  struct scope *heir; /* NULL, or the scope that takes the survivors */
  int heir_list;
};

static bool is_key_of(lua_State *L, int table) {
  lua_pushvalue(L, -1);
  lua_rawget(L, table);
  bool found = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return found;
}

/* Releases each member of a list, or hands it to the heir. It can be repeated after an error. */
static void settle(lua_State *L, int list, int length, const struct fate *fate) {
  for (int i = length; i > 0; i--) {
    lua_rawgeti(L, list, i);
    if (!fate->all_survive && (fate->survivors == 0 || !is_key_of(L, fate->survivors))) {
      release_member(L, -1);
    } else if (fate->heir != NULL && !lua_isnil(L, -1)) {
      lua_pushvalue(L, -1);
      append(L, fate->heir, fate->heir_list);
    }
    lua_pop(L, 1);
  }
}

static void empty_taken_list(lua_State *L, int list, const struct fate *fate) {
  lua_rawgeti(L, list, LENGTH);
  settle(L, list, (int)lua_tointeger(L, -1), fate);
  lua_pushinteger(L, 0);
  lua_rawseti(L, list, LENGTH);
  lua_pop(L, 1);
}

/* Stacks */

/* Pushes the running coroutine's table, or nil. */
static void push_table(lua_State *L, const struct shs_lua_state *state) {
  if (L == state->main_thread) {
    shs_lua_push_slot_of(L, state, SHS_SLOT_MAIN_SCOPES);
    return;
  }
  shs_lua_push_slot_of(L, state, SHS_SLOT_SCOPE_TABLES);
  lua_pushthread(L);
  lua_rawget(L, -2);
  lua_replace(L, -2);
}

/* NULL until the running coroutine opens a scope. */
static struct shs_scope_stack *find_stack(lua_State *L, const struct shs_lua_state *state) {
  if (L == state->main_thread)
    return state->main_scopes;
  if (!state->has_scopes)
    return NULL;
  struct shs_scope_stack *stack = NULL;
  push_table(L, state);
  if (lua_istable(L, -1)) {
    lua_rawgeti(L, -1, STACK);
    stack = lua_touserdata(L, -1);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
  return stack;
}

/* What a finalizer makes does not belong to the scope that it happens to interrupt. */
static bool takes_members(const struct scope *scope, const struct shs_lua_state *state) {
  return scope->depth > 0 && (scope->interrupts || !shs_lua_is_in_hook(state));
}

/* The scope that a new object joins: the running coroutine's innermost, or NULL. */
static struct scope *find_heir(lua_State *L, const struct shs_lua_state *state) {
  const struct shs_scope_stack *stack = find_stack(L, state);
  return stack != NULL && takes_members(stack->innermost, state) ? stack->innermost : NULL;
}

/* Pushes the coroutine's table and the scope's list, and gives the index of that. */
static int push_members(lua_State *L, const struct shs_lua_state *state,
                        const struct scope *scope) {
  push_table(L, state);
  lua_rawgeti(L, -1, scope->depth);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    push_list(L);
    lua_pushvalue(L, -1);
    lua_rawseti(L, -3, scope->depth);
  }
  return lua_gettop(L);
}

/* Lets the Lua half find this coroutine by its address. Until the first call in a state, neither C
 * nor Lua spends time looking for a scope when it makes an object. */
static void announce_coroutine(lua_State *L, struct shs_lua_state *state) {
  shs_lua_push_slot_of(L, state, SHS_SLOT_SCOPE_MODULE);
  lua_getfield(L, -1, "threads");
  lua_pushnumber(L, (lua_Number)(uintptr_t)L);
  lua_pushthread(L);
  lua_rawset(L, -3);
  lua_pushboolean(L, true);
  lua_setfield(L, -3, "in_use");
  lua_pop(L, 2);
  state->has_scopes = true;
}

/* The main thread is never collected, so its address can stand for it. That saves a look-up. */
static struct shs_scope_stack *new_stack(lua_State *L, struct shs_lua_state *state) {
  announce_coroutine(L, state);
  shs_lua_push_slot_of(L, state, SHS_SLOT_SCOPE_TABLES);
  bool is_main = lua_pushthread(L);
  lua_createtable(L, 1, 1);
  struct shs_scope_stack *stack = lua_newuserdata(L, sizeof *stack);
  *stack = (struct shs_scope_stack){.innermost = &stack->bottom};
  lua_rawseti(L, -2, STACK);
  lua_pushvalue(L, -1);
  lua_insert(L, -4);
  lua_rawset(L, -3);
  lua_pop(L, 1);
  if (!is_main) {
    lua_pop(L, 1);
    return stack;
  }
  shs_lua_set_slot(L, SHS_SLOT_MAIN_SCOPES);
  state->main_thread = L;
  return state->main_scopes = stack;
}

static void add_inner(lua_State *L, const struct shs_lua_state *state, struct scope *outer) {
  push_table(L, state);
  struct scope *inner = lua_newuserdata(L, sizeof *inner);
  *inner = (struct scope){.outer = outer, .depth = outer->depth + 1, .limit = LEAST_LIMIT};
  lua_rawseti(L, -2, -inner->depth);
  lua_pop(L, 1);
  outer->inner = inner;
}

int shs_lua_open_scope(lua_State *L) {
  struct shs_lua_state *state = shs_lua_state(L);
  struct shs_scope_stack *stack = find_stack(L, state);
  if (stack == NULL)
    stack = new_stack(L, state);
  if (stack->innermost->inner == NULL)
    add_inner(L, state, stack->innermost);
  struct scope *scope = stack->innermost = stack->innermost->inner;
  scope->interrupts = shs_lua_is_in_hook(state);
  return scope->depth;
}

static void empty_scope(lua_State *L, const struct shs_lua_state *state, struct scope *scope,
                        int survivors) {
  struct fate fate = {.survivors = survivors};
  if (survivors != 0 && takes_members(scope->outer, state)) {
    fate.heir = scope->outer;
    fate.heir_list = push_members(L, state, fate.heir);
  }
  settle(L, push_members(L, state, scope), scope->length, &fate);
  scope->length = 0;
  lua_pop(L, fate.heir != NULL ? 4 : 2);
}

/* A scope stays open until it is empty, so that after an error a second close can finish. */
static struct shs_scope_stack *close_scopes(lua_State *L, const struct shs_lua_state *state,
                                            int depth, int survivors) {
  struct shs_scope_stack *stack = find_stack(L, state);
  while (stack != NULL && stack->innermost->depth >= depth && stack->innermost->depth > 0) {
    if (stack->innermost->length > 0)
      empty_scope(L, state, stack->innermost, survivors);
    stack->innermost = stack->innermost->outer;
  }
  return stack;
}

void shs_lua_close_scope(lua_State *L, int depth) {
  close_scopes(L, shs_lua_state(L), depth, 0);
}

void shs_lua_take_scope(lua_State *L, int depth) {
  const struct shs_lua_state *state = shs_lua_state(L);
  struct shs_scope_stack *stack = close_scopes(L, state, depth + 1, 0);
  struct scope *scope = stack != NULL && stack->innermost->depth == depth ? stack->innermost : NULL;
  if (scope == NULL || scope->length == 0) {
    lua_pushnil(L);
  } else {
    int list = push_members(L, state, scope);
    lua_pushinteger(L, scope->length);
    lua_rawseti(L, list, LENGTH);
    lua_pushnil(L);
    lua_rawseti(L, list - 1, depth);
    lua_replace(L, list - 1);
    scope->length = 0;
  }
  if (scope != NULL && depth > 0)
    stack->innermost = scope->outer;
}

void shs_lua_enlist(lua_State *L, const struct shs_lua_state *state) {
  SHS_ASSERT(shs_lua_peek_object(L, -1) != NULL);
  struct scope *scope = find_heir(L, state);
  if (scope == NULL)
    return;
  int list = push_members(L, state, scope);
  lua_pushvalue(L, list - 2);
  append(L, scope, list);
  lua_settop(L, list - 2);
}

void shs_lua_adopt(lua_State *L, int index) {
  const struct shs_lua_state *state = shs_lua_state(L);
  int top = lua_gettop(L);
  index = shs_lua_absolute(L, index);
  if (is_list(L, index)) {
    struct fate fate = {.all_survive = true, .heir = find_heir(L, state)};
    if (fate.heir != NULL)
      fate.heir_list = push_members(L, state, fate.heir);
    empty_taken_list(L, index, &fate);
  } else if (shs_lua_peek_object(L, index) != NULL) {
    lua_pushvalue(L, index);
    shs_lua_enlist(L, state);
  }
  lua_settop(L, top);
}

void shs_lua_release_members(lua_State *L, int index) {
  if (is_list(L, index))
    empty_taken_list(L, shs_lua_absolute(L, index), &(struct fate){0});
  else if (shs_lua_peek_object(L, index) != NULL)
    release_member(L, index);
}

void shs_lua_forget_scopes(lua_State *L) {
  const struct shs_lua_state *state = shs_lua_state(L);
  if (!state->has_scopes)
    return;
  shs_lua_push_slot_of(L, state, SHS_SLOT_SCOPE_TABLES);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 2)) {
    lua_rawgeti(L, -1, STACK);
    struct shs_scope_stack *stack = lua_touserdata(L, -1);
    for (; stack->innermost->depth > 0; stack->innermost = stack->innermost->outer)
      stack->innermost->length = 0;
  }
  lua_pop(L, 1);
}

/* Survivors */

/* The keys of `found` are the tables and objects met so far. Its array queues those tables. */
struct search {
  int found, queued;
};

/* Pops a value, and adds it to the search if it is a table or a userdata that is new. */
static void meet(lua_State *L, struct search *search) {
  int top = lua_gettop(L), type = lua_type(L, top);
  if (type == LUA_TTABLE || type == LUA_TUSERDATA) {
    if (!is_key_of(L, search->found)) {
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
  int survivors = can_hold_objects(L, 2) ? push_survivors(L, 2) : 0;
  close_scopes(L, shs_lua_state(L), (int)lua_tointeger(L, 1), survivors);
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

static int scope_table(lua_State *L) {
  push_table(L, shs_lua_state(L));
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

static void push_weak_table(lua_State *L, const char *mode) {
  lua_newtable(L);
  shs_lua_make_weak(L, mode);
}

/* lua/shstore/scope.lua declares these again, for the FFI. */
_Static_assert(offsetof(struct scope, depth) == 16 && offsetof(struct scope, interrupts) == 28 &&
                   offsetof(struct shs_scope_stack, innermost) == 0,
               "the FFI's view of a scope is out of date");

SHS_LUA_MODULE(scope) {
  static const luaL_Reg functions[] = {{"open", scope_open},       {"close", scope_close},
                                       {"take", scope_take},       {"adopt", scope_adopt},
                                       {"table", scope_table},     {"keep", storage_keep},
                                       {"release", scope_release}, {NULL, NULL}};
  static const struct shs_ffi_function fast[] = {SHS_FFI(bool, release_quickly, (void *)),
                                                 {NULL, NULL, NULL}};
  shs_lua_push_slot(L, SHS_SLOT_SCOPE_MODULE);
  if (lua_istable(L, -1))
    return 1;
  shs_lua_require(L, "shstore.native.access"); /* which finds the hook flags */
  shs_lua_push_ffi(L, fast);
  luaL_register(L, NULL, functions);
  push_weak_table(L, "k");
  lua_pushvalue(L, -1);
  shs_lua_set_slot(L, SHS_SLOT_SCOPE_TABLES);
  lua_setfield(L, -2, "tables");
  push_weak_table(L, "v");
  lua_getmetatable(L, -1);
  shs_lua_set_slot(L, SHS_SLOT_LIST_METATABLE);
  lua_setfield(L, -2, "threads");
  lua_pushboolean(L, false);
  lua_setfield(L, -2, "in_use");
  lua_pushvalue(L, -1);
  shs_lua_set_slot(L, SHS_SLOT_SCOPE_MODULE);
  return 1;
}
