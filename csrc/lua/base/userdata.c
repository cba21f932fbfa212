#include "lua/base/userdata.h"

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

static int finalize(lua_State *L) {
  struct shs_lua_object *object = lua_touserdata(L, 1);
  if (object != NULL && object->api.value.memory != NULL) {
    shs_pacing_depart(&object->state->pacing, object->api.value.memory, true);
    shs_api_empty(&object->api);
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
void shs_lua_push_new_metatable(lua_State *L, int slot) {
  lua_newtable(L);
  mark_metatable(L);
  lua_pushvalue(L, -1);
  shs_lua_set_slot(L, slot);
}

void shs_lua_push_metatable(lua_State *L, enum shs_type type) {
  shs_lua_push_metatable_in(L, shs_lua_state(L), SHS_SLOT_ARRAYS + (int)type);
}

void shs_lua_define_content(lua_State *L, enum shs_content content) {
  SHS_ASSERT(content != SHS_ARRAY && lua_istable(L, -1));
  mark_metatable(L);
  shs_lua_set_slot(L, SHS_SLOT_CONTENTS + (int)content);
}

struct shs_storage *shs_lua_push_bare(lua_State *L, struct shs_lua_state *state) {
  struct shs_lua_object *object = lua_newuserdata(L, sizeof *object);
  /* Copied from a constant, since the instruction with which gcc would clear it is slow to
   * start. */
  static const volatile struct shs_lua_object released;
  memcpy(object, (const void *)&released, sizeof *object);
  object->state = state;
  return &object->api.value;
}

const char *shs_lua_release_note(const struct shs_storage *object) {
  if (((const struct shs_lua_object *)object)->lifetime != SHS_LIFETIME_SCOPE_ENDED)
    return "";
  return ": its scope has ended (to use it afterwards, call its keep method in time)";
}
