/* Whole numbers that reopen mutexes, conditions and queues, as addresses do in Torch7's threads. */
#include "core/base/error.h"
#include "core/heap.h"
#include "core/memory/kinds.h"
#include "lua/binding.h"
#include "os/system.h"

/* Programs paste ids into source text, and Lua writes only 14 digits. */
#define ID_BITS 46
#define LARGEST_ID ((INT64_C(1) << ID_BITS) - 1)

/* id_of(object): for an object on this process's heap. */
static int id_of(lua_State *L) {
  const struct shs_storage *object = shs_lua_test_object(L, 1);
  if (object == NULL || object->memory == NULL || object->memory->kind != &shs_heap_kind)
    shs_lua_refuse(L, 1, "object", "on the heap");
  lua_pushnumber(L, (lua_Number)(shs_heap_block_id(object->memory) & LARGEST_ID));
  return 1;
}

static int open_content(uint64_t id, enum shs_content content, struct shs_storage *object) {
  struct shs_memory *memory = NULL;
  int status = shs_heap_open_own_block(id, ID_BITS, &memory);
  if (status < 0)
    return status;
  struct shs_layout layout = {content, SHS_UINT8, 1, {(int64_t)memory->bytes}};
  status = shs_storage_on(memory, 0, &layout, false, object);
  shs_memory_release(memory);
  return status;
}

/* open(kind, id): the object, or nil if the id names none of that kind. */
static int open_by_id(lua_State *L) {
  static const char *const names[] = {"channel", "mutex", "condition", "strings", NULL};
  static const enum shs_content contents[] = {SHS_CHANNEL, SHS_MUTEX, SHS_CONDITION, SHS_STRINGS};
  enum shs_content content = contents[luaL_checkoption(L, 1, NULL, names)];
  int64_t id = shs_lua_check_integer(L, 2, "id", 0, LARGEST_ID);
  int status = open_content((uint64_t)id, content, shs_lua_push_object(L));
  if (status == -ESTALE || status == -EBADMSG)
    return 0;
  shs_lua_check(L, status);
  shs_lua_seal_object(L);
  return 1;
}

static int pid(lua_State *L) {
  lua_pushinteger(L, shs_os_pid());
  return 1;
}

SHS_LUA_MODULE(threads) {
  static const luaL_Reg functions[] = {
      {"id_of", id_of}, {"open", open_by_id}, {"pid", pid}, {NULL, NULL}};
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  return 1;
}
