/* The part of shstore.select that looks at channels and topics, and sleeps. */
#include "ipc/select.h"

#include "lua/base/state.h"

/* The object at `index` if it is a channel or a topic, released or not. */
static shstore_storage *test_source(lua_State *L, int index) {
  struct shs_storage *object = shs_lua_peek_object(L, index);
  bool is_source = object != NULL &&
                   (object->layout.content == SHS_CHANNEL || object->layout.content == SHS_TOPIC);
  return is_source ? (shstore_storage *)object : NULL;
}

/* has_news(entry, index): nil unless it is a channel or a topic. */
static int has_news(lua_State *L) {
  shstore_storage *object = test_source(L, 1);
  if (object == NULL)
    return 0;
  if (object->value.memory == NULL)
    shs_lua_check_object(L, 1, object->value.layout.content,
                         lua_pushfstring(L, "list[%d]", (int)lua_tointeger(L, 2)));
  struct shs_receiver *receiver = shs_api_receiver(object);
  shs_lua_check(L, receiver == NULL ? -ENOMEM : 0);
  lua_pushboolean(L, shs_receiver_has_news(receiver));
  return 1;
}

/* False if an entry has been released or replaced since has_news saw it. */
static bool gather(lua_State *L, size_t length, struct shs_selection *selection) {
  for (size_t i = 1; i <= length; i++) {
    lua_rawgeti(L, 1, (int)i);
    const shstore_storage *object = test_source(L, -1);
    lua_pop(L, 1);
    if (object != NULL && object->receiver == NULL)
      return false;
    if (object != NULL)
      selection->entries[selection->count++].receiver = object->receiver;
  }
  for (size_t i = 0; i < selection->descriptor_count; i++) {
    lua_rawgeti(L, 2, (int)i + 1);
    selection->descriptors[i] = shs_os_handle_from_number((int32_t)lua_tointeger(L, -1));
    lua_pop(L, 1);
  }
  return true;
}

/* No Lua code runs here, so nothing can release an entry. */
static int await_list(lua_State *L, struct shs_wait *wait) {
  size_t length = lua_objlen(L, 1);
  struct shs_selection selection = {.descriptor_count = lua_objlen(L, 2)};
  selection.entries = shs_os_alloc_zeroed(length + 1, sizeof *selection.entries);
  selection.descriptors =
      shs_os_alloc_zeroed(selection.descriptor_count + 1, sizeof *selection.descriptors);
  int status = 0;
  if (selection.entries == NULL || selection.descriptors == NULL)
    status = shs_fail_system(-ENOMEM, "out of memory: cannot list what to wait for");
  else if (gather(L, length, &selection))
    status = shs_select_await(&selection, wait);
  shs_os_free(selection.entries);
  shs_os_free(selection.descriptors);
  return status;
}

/* await(list, descriptors, deadline, is_idle) †: the next call's is_idle, once the list is worth
 * another look. */
static int await(lua_State *L) {
  lua_Number deadline = lua_tonumber(L, 3);
  struct shs_wait wait = {.deadline = deadline < 9e18 ? (int64_t)deadline : SHS_FOREVER,
                          .idle = lua_toboolean(L, 4)};
  int status = await_list(L, &wait);
  if (status < 0 && shs_lua_collect_for(L, status))
    status = await_list(L, &wait);
  if (status == -ENOMEM)
    shs_lua_check(L, status);
  if (status < 0 && status != -EINTR)
    return shs_lua_failure(L, status);
  lua_pushboolean(L, wait.idle);
  return 1;
}

/* begin(list, timeout): the list's length, and the deadline. */
static int begin(lua_State *L) {
  if (!lua_istable(L, 1))
    shs_lua_refuse(L, 1, "list", "a list of channels, topics and futures");
  int64_t deadline = shs_lua_check_deadline(L, 2, "timeout");
  lua_pushinteger(L, (lua_Integer)shs_lua_check_length(L, 1, "list"));
  lua_pushnumber(L, (lua_Number)deadline);
  return 2;
}

SHS_LUA_MODULE(select) {
  static const luaL_Reg functions[] = {
      {"begin", begin}, {"has_news", has_news}, {"await", await}, {NULL, NULL}};
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  return 1;
}
