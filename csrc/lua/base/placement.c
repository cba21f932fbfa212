/* The options that say where new memory goes. */
#include "core/memory/kinds.h"
#include "lua/base/state.h"

/* `shared` is absent or true, so the other options decide. */
#define ANY_METHOD SHS_METHOD_COUNT

static enum shs_method check_method(lua_State *L, int index) {
  static const enum shs_method choices[] = {SHS_HEAP, SHS_FD, SHS_NAME};
  if (lua_isboolean(L, index))
    return lua_toboolean(L, index) ? ANY_METHOD : SHS_PRIVATE;
  if (lua_type(L, index) == LUA_TSTRING) {
    const char *name = shs_lua_check_string(L, index, "shared");
    for (size_t i = 0; i < sizeof choices / sizeof *choices; i++)
      if (strcmp(name, shs_method_name(choices[i])) == 0)
        return choices[i];
  }
  shs_lua_refuse(L, index, "shared", "\"heap\", \"fd\", \"name\" or a boolean");
}

static void read_options(lua_State *L, int index, struct shs_placement *placement) {
  int top = lua_gettop(L);
  if (shs_lua_push_option(L, index, "shared"))
    placement->method = check_method(L, -1);
  if (shs_lua_push_option(L, index, "device"))
    placement->device = shs_lua_check_device(L, -1, "device");
  /* Read raw, since only the table keeps the string alive. */
  lua_pushliteral(L, "name");
  lua_rawget(L, index);
  if (!lua_isnil(L, -1))
    placement->name = shs_lua_check_string(L, -1, "name");
  placement->persist = shs_lua_boolean_option(L, index, "persist", false);
  placement->zero = shs_lua_boolean_option(L, index, "zero", true);
  lua_settop(L, top);
}

static void settle_method(lua_State *L, struct shs_placement *placement) {
  if (placement->persist && placement->name == NULL)
    shs_lua_raise(L, "persist needs a name");
  if (placement->name != NULL) {
    if (placement->method != ANY_METHOD && placement->method != SHS_NAME)
      shs_lua_raise(L, "name implies shared = \"name\", and goes with no other method");
    placement->method = SHS_NAME;
  }
  if (placement->device != SHS_HOST) {
    if (placement->method != ANY_METHOD)
      shs_lua_raise(L, "shared and name are for host memory, and do not go with this device");
    placement->method = SHS_CUDA;
  }
  if (placement->method == ANY_METHOD)
    placement->method = SHS_HEAP;
}

void shs_lua_check_placement(lua_State *L, int index, const char *const keys[],
                             struct shs_placement *placement) {
  shs_lua_check_options(L, index, keys);
  *placement = (struct shs_placement){.method = ANY_METHOD, .device = SHS_HOST, .zero = true};
  if (lua_istable(L, index))
    read_options(L, shs_lua_absolute(L, index), placement);
  settle_method(L, placement);
}
