/* The userdata behind storages, channels and the rest. Its payload starts with a shs_storage. */
#include "core/storage/content.h"
#include "lua/base/access.h"
#include "lua/base/scope.h"
#include "lua/base/state.h"
#include <errno.h>

/* An object's metatable has this variable's address at this index. */
static char object_mark;
#define MARK_INDEX 1

struct shs_storage *shs_lua_peek_object(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TUSERDATA || !lua_getmetatable(L, index))
    return NULL;
  lua_rawgeti(L, -1, MARK_INDEX);
  bool marked = lua_touserdata(L, -1) == &object_mark;
  lua_pop(L, 2);
  return marked ? lua_touserdata(L, index) : NULL;
}

struct shs_storage *shs_lua_test_object(lua_State *L, int index) {
  struct shs_storage *object = shs_lua_peek_object(L, index);
  if (object != NULL && object->memory != NULL)
    shs_zeroing_finish(object->memory);
  return object;
}

struct shs_storage *shs_lua_check_object(lua_State *L, int index, enum shs_content content,
                                         const char *what) {
  struct shs_storage *object = shs_lua_test_object(L, index);
  if (object == NULL || object->layout.content != content)
    shs_lua_raise(L, "%s must be a %s, got %s", what, shs_content_name(content),
                  shs_lua_describe(L, index));
  if (object->memory == NULL)
    shs_lua_raise(L, "%s is a released %s%s", what, shs_content_name(content),
                  shs_lua_release_note(object));
  return object;
}

struct shs_storage *shs_lua_check_storage(lua_State *L, int index, const char *what) {
  return shs_lua_check_object(L, index, SHS_ARRAY, what);
}

static int finalize(lua_State *L) {
  struct shs_lua_object *object = lua_touserdata(L, 1);
  if (object != NULL && object->api.value.memory != NULL) {
    shs_pacing_depart(&object->state->pacing, object->api.value.memory, true);
    shs_storage_release(&object->api.value);
  }
  return 0;
}

/* Makes the table on top a metatable of objects. */
static void mark_metatable(lua_State *L) {
  lua_pushlightuserdata(L, &object_mark);
  lua_rawseti(L, -2, MARK_INDEX);
  lua_pushcfunction(L, finalize);
  lua_setfield(L, -2, "__gc");
}

/* A content that nobody has defined still gets a metatable, so that its objects are finalized. */
static void push_metatable(lua_State *L, const struct shs_lua_state *state, int slot) {
  if (state->slots[slot] != LUA_REFNIL) {
    shs_lua_push_slot_of(L, state, slot);
    return;
  }
  lua_newtable(L);
  mark_metatable(L);
  lua_pushvalue(L, -1);
  shs_lua_set_slot(L, slot);
}

void shs_lua_push_metatable(lua_State *L, enum shs_type type) {
  push_metatable(L, shs_lua_state(L), SHS_SLOT_ARRAYS + (int)type);
}

void shs_lua_define_content(lua_State *L, enum shs_content content) {
  mark_metatable(L);
  shs_lua_set_slot(L, SHS_SLOT_CONTENTS + (int)content);
}

struct shs_storage *shs_lua_push_bare(lua_State *L, struct shs_lua_state *state) {
  struct shs_lua_object *object = lua_newuserdata(L, sizeof *object);
  /* Copied, since gcc would clear a literal of this size with an instruction that is slow to start.
   */
  static const volatile struct shs_lua_object released;
  memcpy(object, (const void *)&released, sizeof *object);
  object->state = state;
  return &object->api.value;
}

static struct shs_storage *push_member(lua_State *L, struct shs_lua_state *state, int metatable) {
  struct shs_storage *object = shs_lua_push_bare(L, state);
  push_metatable(L, state, metatable);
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
  shs_pacing_arrive(&shs_lua_state_of(object)->pacing, object->memory);
}

static bool is_wrapped(const struct shs_storage *object) {
  return object->memory != NULL && object->memory->kind->method == SHS_WRAPPED;
}

/* The owner of wrapped memory sits in a table that is the environment of each object on it. The
 * collector sees that link, so an owner that refers to its own storage is still collected. */
static void push_anchors(lua_State *L) {
  shs_lua_push_slot(L, SHS_SLOT_ANCHORS);
  if (lua_istable(L, -1))
    return;
  lua_pop(L, 1);
  lua_newtable(L);
  shs_lua_make_weak(L, "v");
  lua_pushvalue(L, -1);
  shs_lua_set_slot(L, SHS_SLOT_ANCHORS);
}

void shs_lua_anchor_owner(lua_State *L, int owner) {
  const struct shs_storage *object = lua_touserdata(L, -1);
  push_anchors(L);
  lua_pushlightuserdata(L, object->memory);
  lua_createtable(L, 1, 0);
  lua_pushvalue(L, owner);
  lua_rawseti(L, -2, 1);
  lua_pushvalue(L, -1);
  lua_setfenv(L, -5);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

static void attach_anchor(lua_State *L, const struct shs_storage *object) {
  push_anchors(L);
  lua_pushlightuserdata(L, object->memory);
  lua_rawget(L, -2);
  if (lua_istable(L, -1))
    lua_setfenv(L, -3);
  else
    lua_pop(L, 1);
  lua_pop(L, 1);
}

void shs_lua_count_memory(lua_State *L, struct shs_memory *memory) {
  if (shs_memory_has(memory, SHS_MEMORY_COUNTED))
    return;
  shs_lua_pace(L); /* first, since this memory is not garbage yet */
  shs_pacing_arrive(&shs_lua_state(L)->pacing, memory);
}

void shs_lua_seal_object(lua_State *L) {
  struct shs_storage *object = lua_touserdata(L, -1);
  push_metatable(L, shs_lua_state_of(object),
                 metatable_slot(object->layout.content, object->layout.type));
  lua_setmetatable(L, -2);
  if (is_wrapped(object))
    attach_anchor(L, object);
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
  const struct shs_storage *storage = lua_touserdata(L, index);
  struct shs_storage *view =
      push_member(L, shs_lua_state_of(storage), SHS_SLOT_ARRAYS + storage->layout.type);
  if (storage->memory == NULL) /* by a finalizer, during the allocation */
    shs_lua_check_storage(L, index, "self");
  if (is_wrapped(storage)) {
    lua_getfenv(L, index);
    lua_setfenv(L, -2);
  }
  return view;
}

static void let_go(struct shs_lua_object *object, enum shs_lifetime lifetime) {
  struct shs_storage *storage = &object->api.value;
  if (storage->memory == NULL)
    return;
  object->lifetime = (uint8_t)lifetime;
  shs_pacing_depart(&object->state->pacing, storage->memory, false);
  shs_storage_release(storage);
}

bool shs_lua_release_quickly(struct shs_lua_object *object, enum shs_lifetime lifetime) {
  if (is_wrapped(&object->api.value) || shs_lua_is_interrupting(object->state) ||
      object->state->has_held_back)
    return false;
  let_go(object, lifetime);
  return true;
}

void shs_lua_release_object(lua_State *L, int index) {
  struct shs_lua_object *object = lua_touserdata(L, index);
  shs_lua_before_change(L, index, object->state);
  if (is_wrapped(&object->api.value)) {
    index = shs_lua_absolute(L, index);
    lua_pushvalue(L, LUA_GLOBALSINDEX);
    lua_setfenv(L, index);
  }
  let_go(object, SHS_LIFETIME_RELEASED);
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
