/* Making objects. Each joins the innermost scope, and the collector is told of its memory. */
#include <errno.h>

#include "lua/base/userdata.h"

static struct shs_storage *push_member(lua_State *L, struct shs_lua_state *state, int metatable) {
  struct shs_storage *object = shs_lua_push_bare(L, state);
  shs_lua_push_metatable_in(L, state, metatable);
  lua_setmetatable(L, -2);
  if (state->has_scopes)
    shs_lua_enlist(L, state);
  return object;
}

struct shs_storage *shs_lua_push_object(lua_State *L) {
  return push_member(L, shs_lua_state(L), SHS_SLOT_UNSEALED);
}

static int metatable_slot(int content, int type) {
  return content == SHS_ARRAY ? SHS_SLOT_ARRAYS + type : SHS_SLOT_CONTENTS + content;
}

struct shs_storage *shs_lua_push_typed(lua_State *L, enum shs_content content, enum shs_type type) {
  struct shs_storage *object = push_member(L, shs_lua_state(L), metatable_slot(content, type));
  object->layout.content = (uint8_t)content;
  object->layout.type = (uint8_t)type;
  return object;
}

void shs_lua_note_filled(struct shs_storage *object) {
  SHS_ASSERT(object->memory != NULL);
  shs_pacing_arrive(&shs_lua_state_of(object)->pacing, object->memory);
}

/* The Lua value that owns wrapped memory is kept in a holder, a table that is the environment of
 * every object on that memory. Unlike a reference in the registry, that link is one the collector
 * can follow, so an owner that refers to its own storage is still collected. This pushes the weak
 * table that finds a holder by its memory. */
static void push_owners(lua_State *L) {
  shs_lua_push_slot(L, SHS_SLOT_OWNERS);
  if (lua_istable(L, -1))
    return;
  lua_pop(L, 1);
  lua_newtable(L);
  shs_lua_make_weak(L, "v");
  lua_pushvalue(L, -1);
  shs_lua_set_slot(L, SHS_SLOT_OWNERS);
}

void shs_lua_set_owner(lua_State *L, int owner) {
  SHS_ASSERT(owner > 0 && shs_lua_is_wrapped(lua_touserdata(L, -1)));
  const struct shs_storage *object = lua_touserdata(L, -1);
  push_owners(L);
  lua_pushlightuserdata(L, object->memory);
  lua_createtable(L, 1, 0);
  lua_pushvalue(L, owner);
  lua_rawseti(L, -2, 1);
  lua_pushvalue(L, -1);
  lua_setfenv(L, -5);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

static void link_to_owner(lua_State *L, const struct shs_storage *object) {
  push_owners(L);
  lua_pushlightuserdata(L, object->memory);
  lua_rawget(L, -2);
  if (lua_istable(L, -1))
    lua_setfenv(L, -3);
  else
    lua_pop(L, 1);
  lua_pop(L, 1);
}

void shs_lua_count_memory(lua_State *L, struct shs_memory *memory) {
  if (shs_memory_is_in_total(memory))
    return;
  shs_lua_pace(L); /* before counting it: it is not garbage yet */
  shs_pacing_arrive(&shs_lua_state(L)->pacing, memory);
}

void shs_lua_seal_object(lua_State *L) {
  SHS_ASSERT(shs_lua_peek_object(L, -1) != NULL);
  struct shs_storage *object = lua_touserdata(L, -1);
  shs_lua_push_metatable_in(L, shs_lua_state_of(object),
                            metatable_slot(object->layout.content, object->layout.type));
  lua_setmetatable(L, -2);
  if (shs_lua_is_wrapped(object))
    link_to_owner(L, object);
  else if (object->memory != NULL)
    shs_lua_count_memory(L, object->memory);
}

int shs_lua_return_opened(lua_State *L, int status) {
  if (status == -ENOMEM)
    shs_lua_check(L, status);
  if (status < 0)
    return shs_lua_failure(L, status);
  shs_lua_seal_object(L);
  return 1;
}

struct shs_storage *shs_lua_push_view(lua_State *L, int index) {
  SHS_ASSERT(index > 0 && shs_lua_peek_object(L, index) != NULL);
  const struct shs_storage *storage = lua_touserdata(L, index);
  struct shs_storage *view =
      push_member(L, shs_lua_state_of(storage), SHS_SLOT_ARRAYS + storage->layout.type);
  if (storage->memory == NULL) /* a finalizer released it during the allocation */
    shs_lua_check_storage(L, index, "self");
  if (shs_lua_is_wrapped(storage)) {
    lua_getfenv(L, index);
    lua_setfenv(L, -2);
  }
  return view;
}

int shs_lua_push_new(lua_State *L, const struct shs_placement *placement,
                     const struct shs_layout *layout) {
  struct shs_lua_state *state = shs_lua_state(L);
  if (shs_pacing_is_due(&state->pacing))
    shs_lua_pace(L);
  struct shs_storage *object = push_member(L, state, metatable_slot(layout->content, layout->type));
  int status = shs_storage_create(placement, layout, object);
  if (status < 0 && shs_lua_collect_for(L, status))
    status = shs_storage_create(placement, layout, object);
  if (status < 0)
    lua_pop(L, 1);
  else
    shs_lua_note_filled(object);
  return status;
}
