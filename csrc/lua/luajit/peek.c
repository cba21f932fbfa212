/* Checks the layouts against the API. No pointer is followed until it agrees with a known one. */
#include "lua/luajit/peek.h"

static peek_value top_value(lua_State *L) {
  return peek_stack(L, lua_gettop(L));
}

static bool top_is_object(lua_State *L, enum peek_kind kind) {
  return peek_kind(top_value(L)) == kind && peek_object(top_value(L)) == lua_topointer(L, -1);
}

static bool test_stack(lua_State *L) {
  const struct peek_state *state = (const struct peek_state *)L;
  return (uintptr_t)state->top - (uintptr_t)state->base == lua_gettop(L) * sizeof(peek_value);
}

static bool test_scalars(lua_State *L) {
  int top = lua_gettop(L);
  lua_pushnil(L);
  lua_pushboolean(L, false);
  lua_pushboolean(L, true);
  lua_pushinteger(L, -7);
  lua_pushnumber(L, -0.75);
  const peek_value *values = ((const struct peek_state *)L)->base + top;
  return peek_kind(values[0]) == PEEK_NIL && peek_kind(values[1]) == PEEK_FALSE &&
         peek_kind(values[2]) == PEEK_TRUE && peek_is_number(values[3]) &&
         peek_number(values[3]) == -7 && peek_is_number(values[4]) &&
         peek_number(values[4]) == -0.75;
}

static bool test_string(lua_State *L) {
  lua_pushliteral(L, "a string");
  const struct peek_string *string = peek_object(top_value(L));
  return peek_kind(top_value(L)) == PEEK_STRING && string->bytes == lua_tostring(L, -1) &&
         string->length == lua_objlen(L, -1);
}

static bool has_pair(const struct peek_table *table, peek_value key, peek_value value) {
  for (uint32_t i = 0; i <= table->last_node; i++)
    if (table->nodes[i].key == key && table->nodes[i].value == value)
      return true;
  return false;
}

static bool test_table(lua_State *L) {
  enum { ITEMS = 4, NODES = 8 };
  lua_pushliteral(L, "key");
  peek_value key = top_value(L);
  lua_createtable(L, ITEMS, NODES);
  peek_value self = top_value(L);
  const struct peek_table *table = peek_object(self);
  /* A short array is allocated with its table, right behind it. */
  if (!top_is_object(L, PEEK_TABLE) || table->metatable != NULL || table->array_size != ITEMS + 1 ||
      (const void *)table->array != table + 1 || table->last_node != NODES - 1 ||
      (uintptr_t)table->free_top - (uintptr_t)table->nodes != NODES * sizeof(struct peek_node))
    return false;
  for (int copies = 0; copies < 3; copies++)
    lua_pushvalue(L, -1);
  lua_setmetatable(L, -2);
  lua_rawseti(L, -2, ITEMS);
  lua_setfield(L, -2, "key");
  return table->metatable == table && table->array[ITEMS] == self && has_pair(table, key, self);
}

static bool test_userdata(lua_State *L) {
  void *payload = lua_newuserdata(L, sizeof(uint64_t));
  const struct peek_userdata *userdata = peek_object(top_value(L));
  lua_newtable(L);
  const void *metatable = lua_topointer(L, -1);
  lua_setmetatable(L, -2);
  return peek_kind(top_value(L)) == PEEK_USERDATA && (const void *)userdata->payload == payload &&
         userdata->metatable == metatable;
}

static int nothing(lua_State *L) {
  (void)L;
  return 0;
}

static bool test_functions(lua_State *L, int first) {
  lua_pushcfunction(L, nothing);
  const struct peek_function *native = lua_topointer(L, -1);
  const struct peek_function *one = lua_topointer(L, first);
  const struct peek_function *sibling = lua_topointer(L, first + 1);
  const struct peek_function *stranger = lua_topointer(L, first + 2);
  const struct peek_upvalue *upvalue = lua_upvalueid(L, first, 1);
  return top_is_object(L, PEEK_FUNCTION) && native->is_native && !one->is_native &&
         one->instructions == sibling->instructions &&
         one->instructions != stranger->instructions && one->upvalues[0] == upvalue &&
         upvalue->value == &upvalue->closed;
}

bool shs_peek_test(lua_State *L, int first) {
  int top = lua_gettop(L);
  bool agrees = test_stack(L) && test_scalars(L) && test_string(L) && test_table(L) &&
                test_userdata(L) && test_functions(L, first);
  lua_settop(L, top);
  return agrees;
}
