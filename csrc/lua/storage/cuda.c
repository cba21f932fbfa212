/* shstore.cuda, and the methods that page-lock a storage. */
#include "cuda/cuda.h"
#include "core/base/error.h"
#include "cuda/reference.h"
#include "lua/binding.h"

#include <limits.h>

/* A number from 0, or what s:device() gives. */
static int check_device(lua_State *L, int index) {
  int device = lua_type(L, index) == LUA_TSTRING
                   ? shs_lua_check_device(L, index, "device")
                   : (int)shs_lua_check_integer(L, index, "device", 0, INT_MAX);
  if (device == SHS_HOST)
    shs_lua_refuse(L, index, "device", "a number, \"cuda\" or \"cuda:N\"");
  return device;
}

static int optional_device(lua_State *L, int index) {
  return lua_isnoneornil(L, index) ? SHS_CUDA_EVERY_DEVICE : check_device(L, index);
}

static int available(lua_State *L) {
  bool started = shs_cuda_start() > 0;
  lua_pushboolean(L, started);
  if (started)
    return 1;
  lua_pushstring(L, shs_error_message());
  return 2;
}

static int device_count(lua_State *L) {
  int count = shs_cuda_start();
  lua_pushinteger(L, count > 0 ? count : 0);
  return 1;
}

static int synchronize(lua_State *L) {
  int device = optional_device(L, 1);
  shs_lua_check(L, device == SHS_CUDA_EVERY_DEVICE ? shs_cuda_wait_all() : shs_cuda_wait(device));
  return 0;
}

static int empty_cache(lua_State *L) {
  shs_lua_check(L, shs_cuda_empty_cache());
  return 0;
}

static int stats(lua_State *L) {
  int device = optional_device(L, 1);
  if (device != SHS_CUDA_EVERY_DEVICE && shs_cuda_is_running())
    shs_lua_check(L, shs_cuda_check_device(device));
  struct shs_cuda_stats figures;
  shs_cuda_stats(device, &figures);
  lua_newtable(L);
  shs_lua_set_number(L, "blocks", (double)figures.blocks);
  shs_lua_set_number(L, "live_bytes", (double)figures.live_bytes);
  shs_lua_set_number(L, "lent_bytes", (double)figures.lent_bytes);
  shs_lua_set_number(L, "cached_bytes", (double)figures.cached_bytes);
  shs_lua_set_number(L, "imported_blocks", (double)figures.imported_blocks);
  shs_lua_set_number(L, "imported_bytes", (double)figures.imported_bytes);
  return 1;
}

static int export_raw(lua_State *L) {
  struct shs_cuda_raw raw;
  shs_lua_check(L, shs_cuda_export(shs_lua_check_storage(L, 1, "storage"), &raw));
  lua_pushinteger(L, raw.device);
  lua_pushlstring(L, raw.handle.bytes, sizeof raw.handle);
  lua_pushnumber(L, (lua_Number)raw.block_bytes);
  lua_pushnumber(L, (lua_Number)raw.offset);
  return 4;
}

static int open_raw(lua_State *L) {
  struct shs_layout layout = {.type = shs_lua_check_type(L, 1, "type"), .dims = 1};
  struct shs_cuda_raw raw = {.device = check_device(L, 2)};
  if (lua_type(L, 3) != LUA_TSTRING)
    shs_lua_refuse(L, 3, "handle", "a string");
  layout.shape[0] = shs_lua_check_integer(L, 4, "count", 0, SHS_MAX_EXACT);
  if (!lua_isnoneornil(L, 5))
    raw.offset = (size_t)shs_lua_check_integer(L, 5, "offset", 0, SHS_MAX_EXACT);

  int status = shs_cuda_handle_read(lua_tostring(L, 3), lua_objlen(L, 3), &raw.handle);
  if (status == 0)
    status = shs_cuda_open(&raw, &layout, shs_lua_push_object(L));
  if (status < 0)
    return shs_lua_failure(L, status);
  shs_lua_seal_object(L);
  return 1;
}

static int pin(lua_State *L) {
  int status = shs_cuda_pin(shs_lua_check_storage(L, 1, "self")->memory);
  if (shs_lua_collect_for(L, status))
    status = shs_cuda_pin(shs_lua_check_storage(L, 1, "self")->memory);
  shs_lua_check(L, status);
  return shs_lua_return_self(L);
}

/* Whether a storage is now page-locked. One that maps a file is not tried, unless it is already. */
static int pin_in_place(lua_State *L) {
  struct shs_memory *memory = shs_lua_check_storage(L, 1, "storage")->memory;
  lua_pushboolean(L, shs_memory_has(memory, SHS_MEMORY_MAPPING) ? shs_cuda_is_pinned(memory)
                                                                : shs_cuda_pin(memory) == 0);
  return 1;
}

static int is_pinned(lua_State *L) {
  lua_pushboolean(L, shs_cuda_is_pinned(shs_lua_check_storage(L, 1, "self")->memory));
  return 1;
}

SHS_LUA_MODULE(cuda) {
  static const luaL_Reg functions[] = {
      {"available", available},
      {"device_count", device_count},
      {"synchronize", synchronize},
      {"empty_cache", empty_cache},
      {"stats", stats},
      {"export", export_raw},
      {"open", open_raw},
      {"pin", pin},
      {"pin_in_place", pin_in_place},
      {"is_pinned", is_pinned},
      {NULL, NULL},
  };
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  return 1;
}
