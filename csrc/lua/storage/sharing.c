/* share, open, the counts and the statistics. */
#include "core/sharing.h"
#include "core/base/error.h"
#include "core/heap.h"
#include "core/map/backing.h"
#include "core/storage/content.h"
#include "lua/base/access.h"
#include "lua/base/interrupt.h"
#include "os/system.h"

/* A signal that arrives between two sleeps interrupts neither, so a wait checks this often. */
#define LONGEST_WAIT (200 * SHS_MILLISECOND)

static struct shs_storage *check_self(lua_State *L) {
  return shs_lua_check_storage(L, 1, "self");
}

static struct shs_storage *check_any_content(lua_State *L) {
  const struct shs_storage *object = shs_lua_test_object(L, 1);
  return shs_lua_check_object(L, 1, object != NULL ? object->layout.content : SHS_ARRAY, "self");
}

static enum shs_method check_method(lua_State *L, int index) {
  if (lua_type(L, index) == LUA_TSTRING) {
    const char *name = shs_lua_check_string(L, index, "method");
    for (enum shs_method method = SHS_HEAP; method < SHS_METHOD_COUNT; method++)
      if (strcmp(name, shs_method_name(method)) == 0)
        return method;
  }
  shs_lua_refuse(L, index, "method", "\"heap\", \"fd\", \"name\", \"file\" or \"cuda\"");
}

/* Returns NULL if the arguments ask for nothing. */
static const struct shs_placement *check_destination(lua_State *L, struct shs_placement *to) {
  static const char *const keys[] = {"name", "persist", NULL};
  bool has_method = !lua_isnoneornil(L, 2);
  enum shs_method method = has_method ? check_method(L, 2) : SHS_NAME;
  shs_lua_check_placement(L, 3, keys, to);
  if (to->name != NULL && method != SHS_NAME)
    shs_lua_raise(L, "name goes only with the method \"name\"");
  to->method = method;
  return has_method || to->name != NULL ? to : NULL;
}

static int share(lua_State *L) {
  struct shs_placement placement;
  char handle[SHS_MAX_HANDLE];
  check_any_content(L);
  const struct shs_placement *to = check_destination(L, &placement);
  int length = shs_lua_share(L, check_any_content(L), to, handle);
  if (length < 0 && shs_lua_collect_for(L, length))
    length = shs_lua_share(L, check_any_content(L), to, handle);
  if (length == -EEXIST)
    return shs_lua_failure(L, length);
  shs_lua_check(L, length);
  lua_pushlstring(L, handle, (size_t)length);
  return 1;
}

static int check_opened_type(const struct shs_storage *opened, enum shs_type type) {
  const struct shs_layout *layout = &opened->layout;
  if (layout->content != SHS_ARRAY)
    return shs_fail(EINVAL, "expected a storage of type %s, but it is a %s", shs_types[type].name,
                    shs_content_name(layout->content));
  if (layout->type != type)
    return shs_fail(EINVAL, "expected a storage of type %s, but its type is %s",
                    shs_types[type].name, shs_types[layout->type].name);
  return 0;
}

static int open_when_present(lua_State *L, int64_t deadline, struct shs_storage *opened) {
  size_t length;
  const char *text = lua_tolstring(L, 1, &length);
  for (;;) {
    int64_t pause = deadline == 0 ? 0 : shs_os_now() + LONGEST_WAIT;
    int64_t until = pause < deadline ? pause : deadline;
    int status = shs_open(text, length, until, opened);
    if (status < 0 && shs_lua_collect_for(L, status))
      status = shs_open(text, length, until, opened);
    if (status != -EINTR && (status != -ETIMEDOUT || until == deadline))
      return status;
    shs_lua_run_hook(L);
  }
}

static int open_shared(lua_State *L) {
  static const char *const keys[] = {"type", "readonly", "timeout", NULL};
  lua_settop(L, 2);
  if (lua_type(L, 1) != LUA_TSTRING)
    shs_lua_refuse(L, 1, "handle or name", "a string");
  shs_lua_check_options(L, 2, keys);
  bool has_type = shs_lua_push_option(L, 2, "type");
  enum shs_type type = has_type ? shs_lua_check_type(L, -1, "type") : SHS_UINT8;
  bool readonly = shs_lua_boolean_option(L, 2, "readonly", false);
  bool waits = shs_lua_push_option(L, 2, "timeout");
  int64_t deadline = waits ? shs_lua_check_deadline(L, -1, "timeout") : 0;

  struct shs_storage *opened = shs_lua_push_object(L);
  int status = open_when_present(L, deadline, opened);
  if (status == 0 && has_type && (status = check_opened_type(opened, type)) < 0)
    shs_storage_release(opened);
  if (status == 0 && readonly && opened->layout.content == SHS_ARRAY)
    opened->readonly = true;
  return shs_lua_return_opened(L, status);
}

static int is_shared(lua_State *L) {
  lua_pushboolean(L, shs_memory_is_shared(check_any_content(L)->memory));
  return 1;
}

static int sharing(lua_State *L) {
  lua_pushstring(L, shs_method_name(check_any_content(L)->memory->kind->method));
  return 1;
}

static int descriptor(lua_State *L) {
  int fd = shs_backing_fd(check_self(L)->memory);
  shs_lua_check(L, fd);
  lua_pushinteger(L, fd);
  return 1;
}

static int count(lua_State *L, int change) {
  shs_lua_check(L, shs_share_count(check_any_content(L)->memory, change));
  return shs_lua_return_self(L);
}

static int incref(lua_State *L) {
  return count(L, 1);
}

static int decref(lua_State *L) {
  return count(L, -1);
}

static int stats(lua_State *L) {
  struct shs_heap_stats heap;
  shs_lua_drop_held_back(L, shs_lua_state(L));
  (void)shs_escrow_collect();
  shs_lua_check(L, shs_heap_stats(&heap));
  lua_createtable(L, 0, 6);
  shs_lua_set_number(L, "live_bytes", (double)heap.live_bytes);
  shs_lua_set_number(L, "live_blocks", (double)heap.live_blocks);
  shs_lua_set_number(L, "overhead_bytes", (double)heap.overhead_bytes);
  shs_lua_set_number(L, "cached_bytes", (double)heap.cached_bytes);
  shs_lua_set_number(L, "mappings", (double)shs_usage.mappings);
  shs_lua_set_number(L, "descriptors", (double)shs_usage.descriptors);
  return 1;
}

static int trim(lua_State *L) {
  shs_lua_drop_held_back(L, shs_lua_state(L));
  (void)shs_escrow_collect();
  shs_heap_trim();
  return 0;
}

SHS_LUA_MODULE(sharing) {
  static const luaL_Reg functions[] = {
      {"share", share},   {"open", open_shared}, {"is_shared", is_shared}, {"sharing", sharing},
      {"fd", descriptor}, {"incref", incref},    {"decref", decref},       {"stats", stats},
      {"trim", trim},     {NULL, NULL}};
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  return 1;
}
