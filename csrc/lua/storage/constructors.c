/* The functions and methods that give a storage new memory. */
#include <stdio.h>

#include "core/base/error.h"
#include "core/memory/kinds.h"
#include "core/storage/copy.h"
#include "lua/base/access.h"

static struct shs_placement check_placement(lua_State *L, int index) {
  static const char *const keys[] = {SHS_LUA_PLACEMENT_KEYS, NULL};
  struct shs_placement placement;
  shs_lua_check_placement(L, index, keys, &placement);
  return placement;
}

static struct shs_layout check_layout(lua_State *L, int index, enum shs_type type) {
  struct shs_layout layout = {.content = SHS_ARRAY, .type = type};
  shs_lua_check_shape(L, index, "size", &layout);
  return layout;
}

/* Returns the storage on top. A name that is taken is returned as a failure, and all others
 * raise. */
static int finish(lua_State *L, int status) {
  if (status == -EEXIST)
    return shs_lua_failure(L, status);
  shs_lua_check(L, status);
  return 1;
}

/* The source is checked after each collection, since a finalizer may have released it. */
static int push_clone(lua_State *L, int source, const struct shs_placement *placement) {
  shs_lua_pace(L);
  struct shs_storage *clone = shs_lua_push_object(L);
  int status = shs_storage_clone(shs_lua_check_storage(L, source, "self"), placement, clone);
  if (status < 0 && shs_lua_collect_for(L, status))
    status = shs_storage_clone(shs_lua_check_storage(L, source, "self"), placement, clone);
  if (status < 0)
    return status;
  shs_lua_note_filled(clone);
  shs_lua_seal_object(L);
  return 0;
}

/* A name must not appear half-filled, and device memory cannot be written in place. So their
 * contents are staged in private memory and then cloned. Any other storage is filled where it
 * is. */
static bool needs_staging(const struct shs_placement *placement) {
  return placement->method == SHS_NAME || placement->method == SHS_CUDA;
}

static struct shs_storage *push_unfilled(lua_State *L, struct shs_placement placement,
                                         const struct shs_layout *layout) {
  placement.zero = false;
  shs_lua_check(L,
                shs_lua_push_new(L, needs_staging(&placement) ? &shs_scratch : &placement, layout));
  return lua_touserdata(L, -1);
}

static int finish_filled(lua_State *L, const struct shs_placement *placement) {
  if (!needs_staging(placement))
    return 1;
  int staged = lua_gettop(L);
  int status = push_clone(L, staged, placement);
  shs_lua_release_object(L, staged);
  return finish(L, status);
}

static int make_new(lua_State *L) {
  struct shs_layout layout = check_layout(L, 2, shs_lua_check_type(L, 1, "type"));
  struct shs_placement placement = check_placement(L, 3);
  placement.zero_later = true;
  return finish(L, shs_lua_push_new(L, &placement, &layout));
}

/* The shape of nested tables, going by the first entry at each depth. */
static void measure_tables(lua_State *L, int index, struct shs_layout *layout) {
  lua_pushvalue(L, index);
  while (lua_istable(L, -1)) {
    if (layout->dims == SHS_MAX_DIMS)
      shs_lua_raise(L, "table is nested deeper than the limit of %d dimensions", SHS_MAX_DIMS);
    layout->shape[layout->dims++] = (int64_t)shs_lua_check_length(L, -1, "table");
    lua_rawgeti(L, -1, 1);
    lua_replace(L, -2);
  }
  lua_pop(L, 1);
}

struct table_walk {
  struct shs_storage *storage;
  char *next;
  int path[SHS_MAX_DIMS];
};

/* Raises for the value on top, which is `depth` tables down. */
static _Noreturn void refuse_entry(lua_State *L, struct table_walk *walk, int depth) {
  struct shs_layout layout = walk->storage->layout;
  shs_storage_release(walk->storage);
  char what[sizeof "table" + SHS_MAX_DIMS * sizeof "[2147483647]"] = "table";
  for (int dim = 0; dim < depth; dim++)
    (void)snprintf(what + strlen(what), sizeof what - strlen(what), "[%d]", walk->path[dim]);
  uint64_t element;
  if (depth == layout.dims)
    shs_lua_check_element(L, -1, what, layout.type, &element);
  shs_lua_raise(L, "%s must be a table of length %d, to match the shape of the first", what,
                (int)layout.shape[depth]);
}

/* NOLINTNEXTLINE(misc-no-recursion): at most SHS_MAX_DIMS deep */
static void read_entry(lua_State *L, struct table_walk *walk, int depth) {
  const struct shs_layout *layout = &walk->storage->layout;
  if (depth == layout->dims) {
    struct shs_scalar scalar;
    if (!shs_lua_test_scalar(L, -1, &scalar) || !shs_scalar_store(scalar, walk->next, layout->type))
      refuse_entry(L, walk, depth);
    walk->next += shs_types[layout->type].size;
    return;
  }
  if (!lua_istable(L, -1) || !shs_lua_has_length(L, -1, (size_t)layout->shape[depth]))
    refuse_entry(L, walk, depth);
  for (int i = 1; i <= layout->shape[depth]; i++) {
    walk->path[depth] = i;
    lua_rawgeti(L, -1, i);
    read_entry(L, walk, depth + 1);
    lua_pop(L, 1);
  }
}

static int make_from(lua_State *L) {
  struct shs_layout layout = {.content = SHS_ARRAY, .type = shs_lua_check_type(L, 1, "type")};
  if (!lua_istable(L, 2))
    shs_lua_refuse(L, 2, "table", "a table of numbers");
  struct shs_placement placement = check_placement(L, 3);
  measure_tables(L, 2, &layout);
  luaL_checkstack(L, SHS_MAX_DIMS + LUA_MINSTACK, NULL);
  struct table_walk walk = {.storage = push_unfilled(L, placement, &layout)};
  walk.next = shs_storage_data(walk.storage);
  lua_pushvalue(L, 2);
  read_entry(L, &walk, 0);
  lua_pop(L, 1);
  return finish_filled(L, &placement);
}

static bool check_big_endian(lua_State *L, int options) {
  if (!shs_lua_push_option(L, options, "order"))
    return false;
  const char *order = shs_lua_check_string(L, -1, "order");
  if (strcmp(order, "native") != 0 && strcmp(order, "little") != 0 && strcmp(order, "big") != 0)
    shs_lua_refuse(L, -1, "order", "\"native\", \"little\" or \"big\"");
  return strcmp(order, "big") == 0;
}

static size_t check_buffer_length(lua_State *L, int index) {
  if (lua_type(L, index) == LUA_TSTRING)
    return lua_objlen(L, index);
  if (shs_lua_test_object(L, index) == NULL)
    shs_lua_refuse(L, index, "bytes", "a string or a storage");
  return shs_storage_bytes(shs_lua_check_storage(L, index, "bytes"));
}

static int64_t check_buffer_count(lua_State *L, int options, size_t bytes, enum shs_type type) {
  size_t size = shs_types[type].size;
  if (shs_lua_push_option(L, options, "count"))
    return shs_lua_check_integer(L, -1, "count", 0, (int64_t)(bytes / size));
  if (bytes % size != 0)
    shs_lua_raise(L, "bytes has %zu bytes to read, which is not a multiple of the size of %s",
                  bytes, shs_types[type].name);
  return (int64_t)(bytes / size);
}

/* Pushes an unfilled storage for the part of argument 2 that the options choose, and gives the
 * offset of that part. */
static size_t push_unfilled_for_buffer(lua_State *L, enum shs_type type,
                                       struct shs_placement placement) {
  for (;;) {
    size_t length = check_buffer_length(L, 2), offset = 0;
    if (shs_lua_push_option(L, 3, "offset"))
      offset = (size_t)shs_lua_check_integer(L, -1, "offset", 0, (int64_t)length);
    struct shs_layout layout =
        shs_flat_layout(type, check_buffer_count(L, 3, length - offset, type));
    push_unfilled(L, placement, &layout);
    if (check_buffer_length(L, 2) == length)
      return offset;
    shs_lua_release_object(L, -1); /* a finalizer has resized the source */
    lua_settop(L, 3);
  }
}

static int make_from_buffer(lua_State *L) {
  static const char *const keys[] = {"order", "offset", "count", SHS_LUA_PLACEMENT_KEYS, NULL};
  lua_settop(L, 3);
  enum shs_type type = shs_lua_check_type(L, 1, "type");
  struct shs_placement placement;
  shs_lua_check_placement(L, 3, keys, &placement);
  bool swap = check_big_endian(L, 3);
  size_t offset = push_unfilled_for_buffer(L, type, placement);
  struct shs_storage *made = lua_touserdata(L, -1);
  char *data = shs_storage_data(made);
  if (lua_type(L, 2) == LUA_TSTRING)
    memcpy(data, lua_tostring(L, 2) + offset, shs_storage_bytes(made));
  else
    shs_lua_check(L, shs_storage_get_bytes(shs_lua_check_storage(L, 2, "bytes"), offset, data,
                                           shs_storage_bytes(made)));
  if (swap)
    shs_swap_bytes(data, shs_types[type].size, (size_t)made->count);
  return finish_filled(L, &placement);
}

/* wrap(type, `void *` cdata, size, owner, the bytes known to be there or nil) */
static int make_wrap(lua_State *L) {
  struct shs_layout layout = check_layout(L, 3, shs_lua_check_type(L, 1, "type"));
  int64_t count;
  size_t bytes;
  shs_lua_check(L, shs_layout_measure(&layout, &count, &bytes));
  void *base = *(void *const *)lua_topointer(L, 2);
  if (lua_isnumber(L, 5) && (double)bytes > lua_tonumber(L, 5))
    shs_lua_raise(L, "size is %zu bytes, but pointer is an array of only %.0f", bytes,
                  lua_tonumber(L, 5));
  struct shs_storage *storage = shs_lua_push_object(L);
  shs_lua_check(L, shs_storage_wrap(base, &layout, NULL, NULL, storage));
  shs_lua_set_owner(L, 4);
  shs_lua_seal_object(L);
  return 1;
}

static bool has_option(lua_State *L, int index, const char *key) {
  bool found = shs_lua_push_option(L, index, key);
  lua_pop(L, found ? 1 : 0);
  return found;
}

static int storage_clone(lua_State *L) {
  struct shs_placement placement = check_placement(L, 2);
  bool placed = placement.method != SHS_HEAP || has_option(L, 2, "device") ||
                (shs_lua_push_option(L, 2, "shared") && !lua_isboolean(L, -1));
  const struct shs_storage *self = shs_lua_check_storage(L, 1, "self");
  if (shs_storage_on_device(self) && !placed)
    placement = shs_placement_like(self->memory);
  return finish(L, push_clone(L, 1, &placement));
}

static int storage_new(lua_State *L) {
  const struct shs_storage *self = shs_lua_check_storage(L, 1, "self");
  struct shs_placement placement = {.method = SHS_HEAP, .device = SHS_HOST};
  if (shs_storage_on_device(self))
    placement = shs_placement_like(self->memory);
  placement.zero = placement.zero_later = true;
  struct shs_layout layout = shs_flat_layout(self->layout.type, 0);
  if (!lua_isnoneornil(L, 2))
    shs_lua_check_shape(L, 2, "count", &layout);
  return finish(L, shs_lua_push_new(L, &placement, &layout));
}

static int try_resize(lua_State *L, const struct shs_layout *layout) {
  shs_lua_before_change(L, 1, shs_lua_state(L));
  return shs_storage_resize(shs_lua_check_storage(L, 1, "self"), layout);
}

static int storage_resize(lua_State *L) {
  struct shs_layout layout = check_layout(L, 2, shs_lua_check_storage(L, 1, "self")->layout.type);
  shs_lua_pace(L);
  int status = try_resize(L, &layout);
  if (status < 0 && shs_lua_collect_for(L, status))
    status = try_resize(L, &layout);
  shs_lua_check(L, status);
  shs_lua_note_filled(lua_touserdata(L, 1));
  return shs_lua_return_self(L);
}

const luaL_Reg shs_lua_constructors[] = {
    {"new", make_new},   {"from", make_from}, {"from_buffer", make_from_buffer},
    {"wrap", make_wrap}, {NULL, NULL},
};

const luaL_Reg shs_lua_constructor_methods[] = {
    {"clone", storage_clone},
    {"new", storage_new},
    {"resize", storage_resize},
    {NULL, NULL},
};
