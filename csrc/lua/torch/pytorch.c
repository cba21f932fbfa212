/* shstore.pytorch. */
#include "core/name/pytorch.h"
#include "core/base/error.h"
#include "core/sharing.h"
#include "lua/base/access.h"

/* PyTorch is told a name and a size, and no more. */
static void check_exportable(lua_State *L, const struct shs_storage *storage) {
  if (storage->readonly)
    shs_lua_raise(L,
                  "cannot export a read-only storage, since PyTorch could write to it: clone it");
  if (storage->offset != 0)
    shs_lua_raise(L, "cannot export a view that starts inside its memory: export the whole and "
                     "slice it in Python, or clone the view");
}

static int export(lua_State *L) {
  static const struct shs_placement by_name = {.method = SHS_NAME};
  struct shs_pytorch_address address;
  char handle[SHS_MAX_HANDLE];
  const struct shs_storage *storage = shs_lua_check_storage(L, 1, "storage");
  check_exportable(L, storage);
  /* A missing manager is found out before the memory moves. */
  if (storage->memory->kind->method != SHS_NAME)
    shs_lua_check(L, shs_pytorch_prepare());
  shs_lua_check(L, shs_lua_share(L, storage, &by_name, handle));
  shs_lua_check(L, shs_pytorch_export(storage->memory, &address));
  size_t bytes = shs_storage_bytes(storage);
  lua_pushstring(L, address.manager);
  lua_pushstring(L, address.name);
  lua_pushnumber(L, (double)bytes);
  return 3;
}

static int open_segment(lua_State *L) {
  enum shs_type type = shs_lua_check_type(L, 1, "type");
  const char *manager = shs_lua_check_string(L, 2, "manager");
  const char *name = shs_lua_check_string(L, 3, "name");
  int64_t bytes = shs_lua_check_integer(L, 4, "nbytes", 0, SHS_MAX_EXACT);
  if (bytes % shs_types[type].size != 0)
    shs_lua_raise(L, "nbytes must be a multiple of %d, the size of %s, got %lld",
                  shs_types[type].size, shs_types[type].name, (long long)bytes);
  struct shs_layout layout = shs_flat_layout(type, bytes / shs_types[type].size);
  struct shs_storage *opened = shs_lua_push_object(L);
  struct shs_memory *memory = NULL;
  int status = shs_pytorch_open(manager, name, (uint64_t)bytes, &memory);
  if (status < 0 && shs_lua_collect_for(L, status))
    status = shs_pytorch_open(manager, name, (uint64_t)bytes, &memory);
  if (status == 0) {
    status = shs_storage_on(memory, 0, &layout, false, opened);
    shs_memory_release(memory);
  }
  return shs_lua_return_opened(L, status);
}

SHS_LUA_MODULE(pytorch) {
  static const luaL_Reg functions[] = {{"export", export}, {"open", open_segment}, {NULL, NULL}};
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  return 1;
}
