/* The module "shstore.native.storage": the methods of storages, and what their Lua half needs. */
#include <inttypes.h>

#include "core/storage/copy.h"
#include "core/storage/describe.h"
#include "lua/base/access.h"

/* LuaJIT's limit on a table's array part. */
#define MAX_TABLE_LENGTH (1 << 27)

static struct shs_storage *check_self(lua_State *L) {
  struct shs_storage *self = shs_lua_peek_object(L, 1);
  bool is_live = self != NULL && self->memory != NULL && self->layout.content == SHS_ARRAY;
  return is_live ? self : shs_lua_check_storage(L, 1, "self");
}

static int return_integer(lua_State *L, int64_t value) {
  lua_pushnumber(L, (double)value);
  return 1;
}

static int storage_size(lua_State *L) {
  shs_lua_unbox(L, 2);
  const struct shs_storage *self = check_self(L);
  if (lua_isnoneornil(L, 2))
    return return_integer(L, self->count);
  int64_t dim = shs_lua_check_integer(L, 2, "dim", 1, self->layout.dims);
  return return_integer(L, self->layout.shape[dim - 1]);
}

static int storage_shape(lua_State *L) {
  struct shs_layout layout = check_self(L)->layout;
  lua_createtable(L, layout.dims, 0);
  for (int dim = 0; dim < layout.dims; dim++) {
    lua_pushnumber(L, (double)layout.shape[dim]);
    lua_rawseti(L, -2, dim + 1);
  }
  return 1;
}

static int storage_type(lua_State *L) {
  lua_pushstring(L, shs_types[check_self(L)->layout.type].name);
  return 1;
}

static int storage_element_size(lua_State *L) {
  return return_integer(L, (int64_t)shs_storage_element_size(check_self(L)));
}

static int storage_nbytes(lua_State *L) {
  return return_integer(L, (int64_t)shs_storage_bytes(check_self(L)));
}

static int storage_device(lua_State *L) {
  const struct shs_storage *self = check_self(L);
  if (shs_storage_on_device(self))
    lua_pushfstring(L, "cuda:%d", self->memory->device);
  else
    lua_pushliteral(L, "cpu");
  return 1;
}

static size_t check_element_offset(lua_State *L, const struct shs_storage *self) {
  return (size_t)(shs_lua_check_integer(L, 2, "index", 1, self->count) - 1) *
         shs_storage_element_size(self);
}

static struct shs_scalar load(lua_State *L, const struct shs_storage *storage, size_t offset) {
  uint64_t element;
  shs_lua_check(
      L, shs_storage_get_bytes(storage, offset, &element, shs_storage_element_size(storage)));
  return shs_scalar_load(&element, storage->layout.type);
}

/* An element access in Lua starts again here if a finalizer or a hook interrupted it. */
static struct shs_storage *begin_access(lua_State *L) {
  shs_lua_drop_held_back(L, shs_lua_state(L));
  shs_lua_unbox(L, 2);
  return check_self(L);
}

static int storage_get(lua_State *L) {
  const struct shs_storage *self = begin_access(L);
  shs_lua_push_scalar(L, load(L, self, check_element_offset(L, self)));
  return 1;
}

static int storage_put(lua_State *L) {
  struct shs_storage *self = begin_access(L);
  uint64_t element;
  check_element_offset(L, self);
  shs_lua_check_element(L, 3, "value", self->layout.type, &element);
  size_t offset = check_element_offset(L, check_self(L)); /* again, after any finalizers */
  shs_lua_check(L, shs_storage_set_bytes(self, offset, &element, shs_storage_element_size(self)));
  return 0;
}

/* The arguments from 2 to `last` are the indices. */
static size_t check_indices(lua_State *L, const struct shs_storage *self, int last) {
  static const char *const names[SHS_MAX_DIMS] = {"index 1", "index 2", "index 3", "index 4",
                                                  "index 5", "index 6", "index 7", "index 8"};
  if (last - 1 != self->layout.dims)
    shs_lua_raise(L, "there must be one index for each dimension: got %d, expected %d", last - 1,
                  self->layout.dims);
  int64_t place = 0;
  for (int dim = 0; dim < last - 1; dim++) {
    int64_t length = self->layout.shape[dim];
    place = place * length + shs_lua_check_integer(L, dim + 2, names[dim], 1, length) - 1;
  }
  return (size_t)place * shs_storage_element_size(self);
}

/* Unboxing may run finalizers, so all of it comes before the look at self. */
static struct shs_storage *begin_indexed_access(lua_State *L, int last) {
  for (int i = 3; i <= last; i++)
    shs_lua_unbox(L, i);
  return begin_access(L);
}

static int storage_at(lua_State *L) {
  int last = lua_gettop(L);
  const struct shs_storage *self = begin_indexed_access(L, last);
  shs_lua_push_scalar(L, load(L, self, check_indices(L, self, last)));
  return 1;
}

static int storage_put_at(lua_State *L) {
  int value = lua_gettop(L);
  struct shs_storage *self = begin_indexed_access(L, value - 1);
  if (value - 2 < self->layout.dims)
    shs_lua_raise(L, "put takes %d arguments here: one index for each dimension, and a value",
                  self->layout.dims + 1);
  uint64_t element;
  check_indices(L, self, value - 1);
  shs_lua_check_element(L, value, "value", self->layout.type, &element);
  size_t offset = check_indices(L, check_self(L), value - 1); /* again, after any finalizers */
  shs_lua_check(L, shs_storage_set_bytes(self, offset, &element, shs_storage_element_size(self)));
  return shs_lua_return_self(L);
}

static int storage_fill(lua_State *L) {
  struct shs_storage *self = check_self(L);
  uint64_t element;
  shs_lua_check_element(L, 2, "value", self->layout.type, &element);
  shs_lua_check(L, shs_storage_fill(check_self(L), &element));
  return shs_lua_return_self(L);
}

static double optional_number(lua_State *L, int index, const char *what, double otherwise) {
  if (lua_isnoneornil(L, index))
    return otherwise;
  if (lua_type(L, index) != LUA_TNUMBER)
    shs_lua_refuse(L, index, what, "a number");
  return lua_tonumber(L, index);
}

/* Reads a scale and then a bias, and gives NULL if there is neither. */
static const struct shs_scaling *check_scaling(lua_State *L, int index,
                                               struct shs_scaling *scaling) {
  if (lua_isnoneornil(L, index) && lua_isnoneornil(L, index + 1))
    return NULL;
  scaling->scale = optional_number(L, index, "scale", 1);
  scaling->bias = optional_number(L, index + 1, "bias", 0);
  return scaling;
}

static int storage_copy(lua_State *L) {
  struct shs_storage *self = check_self(L);
  const struct shs_storage *source = shs_lua_check_storage(L, 2, "src");
  struct shs_scaling scaling;
  shs_lua_check(L, shs_storage_copy(self, source, check_scaling(L, 3, &scaling)));
  return shs_lua_return_self(L);
}

/* Replaces a table of row numbers with a private storage of them. */
static void pack_rows(lua_State *L, int index) {
  struct shs_layout layout = shs_flat_layout(SHS_INT64, (int64_t)lua_objlen(L, index));
  shs_lua_check(L, shs_lua_push_new(L, &shs_scratch, &layout));
  int64_t *rows = (int64_t *)shs_storage_data(lua_touserdata(L, -1));
  for (int k = 0; k < layout.shape[0]; k++) {
    lua_rawgeti(L, index, k + 1);
    rows[k] = shs_lua_check_integer(L, -1, "each of rows", -SHS_MAX_EXACT, SHS_MAX_EXACT);
    lua_pop(L, 1);
  }
  lua_replace(L, index);
}

static int storage_gather(lua_State *L) {
  bool packed = lua_istable(L, 3);
  if (packed)
    pack_rows(L, 3);
  struct shs_storage *self = check_self(L);
  const struct shs_storage *source = shs_lua_check_storage(L, 2, "src");
  if (shs_lua_test_object(L, 3) == NULL)
    shs_lua_refuse(L, 3, "rows", "a table or an integer storage");
  const struct shs_storage *rows = shs_lua_check_storage(L, 3, "rows");
  struct shs_scaling scaling;
  int status = shs_storage_gather(self, source, rows, 1, check_scaling(L, 4, &scaling));
  if (packed)
    shs_lua_release_object(L, 3);
  shs_lua_check(L, status);
  return shs_lua_return_self(L);
}

/* The view comes first, since making it may run a finalizer that changes self. */
static struct shs_storage *push_view(lua_State *L, int arguments) {
  check_self(L);
  lua_settop(L, arguments);
  for (int i = 2; i <= arguments; i++)
    shs_lua_unbox(L, i);
  return shs_lua_push_view(L, 1);
}

static int storage_slice(lua_State *L) {
  struct shs_storage *view = push_view(L, 3);
  const struct shs_storage *self = lua_touserdata(L, 1);
  int64_t first = 1, rows = self->layout.shape[0];
  if (!lua_isnoneornil(L, 2))
    first = shs_lua_check_integer(L, 2, "first", 1, rows + 1);
  rows -= first - 1;
  if (!lua_isnoneornil(L, 3))
    rows = shs_lua_check_integer(L, 3, "count", 0, rows);
  shs_storage_slice(self, first - 1, rows, view);
  return 1;
}

static int storage_row(lua_State *L) {
  struct shs_storage *view = push_view(L, 2);
  const struct shs_storage *self = lua_touserdata(L, 1);
  int64_t row = shs_lua_check_integer(L, 2, "row index", 1, self->layout.shape[0]);
  shs_storage_row(self, row - 1, view);
  return 1;
}

/* Replaces a length of -1 by the one that makes `count` elements. */
static void infer_length(lua_State *L, struct shs_layout *layout, int64_t count) {
  int64_t *unknown = NULL, rest = count;
  bool divides = true;
  for (int dim = 0; dim < layout->dims; dim++) {
    int64_t length = layout->shape[dim];
    if (length < 0 && unknown != NULL)
      shs_lua_raise(L, "size may have only one -1");
    if (length < 0)
      unknown = &layout->shape[dim];
    else if (length > 0 && rest % length == 0)
      rest /= length;
    else
      divides = false;
  }
  if (unknown != NULL && !divides)
    shs_lua_raise(L, "cannot work out the -1 in size: the other lengths do not divide %" PRId64,
                  count);
  if (unknown != NULL)
    *unknown = rest;
}

static int storage_reshape(lua_State *L) {
  const struct shs_storage *self = check_self(L);
  struct shs_layout layout = self->layout;
  shs_lua_check_lengths(L, 2, "size", -1, &layout);
  struct shs_storage *view = shs_lua_push_view(L, 1);
  infer_length(L, &layout, self->count);
  shs_lua_check(L, shs_storage_reshape(self, &layout, view));
  return 1;
}

static int storage_reinterpret(lua_State *L) {
  const struct shs_storage *self = check_self(L);
  enum shs_type type = shs_lua_check_type(L, 2, "type");
  shs_lua_check(L, shs_storage_reinterpret(self, type, shs_lua_push_view(L, 1)));
  shs_lua_seal_object(L);
  return 1;
}

static int storage_readonly(lua_State *L) {
  const struct shs_storage *self = check_self(L);
  struct shs_storage *view = shs_lua_push_view(L, 1);
  shs_storage_view(self, view);
  view->readonly = true;
  return 1;
}

static int storage_set(lua_State *L) {
  struct shs_storage *self = check_self(L);
  struct shs_lua_object *object = lua_touserdata(L, 1);
  shs_lua_before_change(L, 1, object->state);
  struct shs_storage former = *check_self(L);
  const struct shs_storage *other = shs_lua_check_storage(L, 2, "other");
  if (other->layout.type != self->layout.type)
    shs_lua_raise(L, "other must have type %s, got %s", shs_types[self->layout.type].name,
                  shs_types[other->layout.type].name);
  *self = *other;
  shs_memory_retain(self->memory);
  lua_getfenv(L, 2); /* the owner of wrapped memory */
  lua_setfenv(L, 1);
  shs_pacing_depart(&object->state->pacing, former.memory, false);
  shs_storage_release(&former);
  return shs_lua_return_self(L);
}

static void check_fits_table(lua_State *L, const struct shs_storage *storage) {
  if (storage->count >= MAX_TABLE_LENGTH)
    shs_lua_raise(L, "the storage is too large for a table, which holds under %d elements",
                  MAX_TABLE_LENGTH);
}

static void check_fits_string(lua_State *L, const struct shs_storage *storage) {
  if (shs_storage_bytes(storage) > SHS_LUA_LONGEST_STRING)
    shs_lua_raise(L, "the storage's %zu bytes are too large for a string, whose limit is %d",
                  shs_storage_bytes(storage), SHS_LUA_LONGEST_STRING);
}

/* Pushes a view of self that is on the host, and that no finalizer can release meanwhile. */
static struct shs_storage *push_readable(lua_State *L,
                                         void (*check)(lua_State *, const struct shs_storage *)) {
  struct shs_storage *readable = push_view(L, 1);
  const struct shs_storage *self = lua_touserdata(L, 1);
  check(L, self);
  if (shs_storage_on_device(self))
    shs_lua_check(L, shs_storage_clone(self, &shs_scratch, readable));
  else
    shs_storage_view(self, readable);
  return readable;
}

static int storage_totable(lua_State *L) {
  struct shs_storage *readable = push_readable(L, check_fits_table);
  lua_createtable(L, (int)readable->count, 0);
  for (int i = 0; i < readable->count; i++) {
    const char *element =
        shs_storage_data(readable) + (size_t)i * shs_storage_element_size(readable);
    shs_lua_push_scalar(L, shs_scalar_load(element, readable->layout.type));
    lua_rawseti(L, -2, i + 1);
  }
  shs_storage_release(readable);
  return 1;
}

static int storage_bytes(lua_State *L) {
  struct shs_storage *readable = push_readable(L, check_fits_string);
  lua_replace(L, 1); /* where access.c looks, since the push may run finalizers before it copies */
  lua_pushlstring(L, shs_storage_data(readable), shs_storage_bytes(readable));
  shs_lua_release_object(L, 1);
  return 1;
}

static int storage_release(lua_State *L) {
  const struct shs_storage *self = shs_lua_peek_object(L, 1);
  if (self == NULL || self->layout.content != SHS_ARRAY)
    shs_lua_refuse(L, 1, "self", "a storage");
  shs_lua_release_object(L, 1);
  return shs_lua_return_self(L);
}

static int storage_equal(lua_State *L) {
  const struct shs_storage *a = shs_lua_test_object(L, 1), *b = shs_lua_test_object(L, 2);
  bool live = a != NULL && b != NULL && a->memory != NULL && b->memory != NULL;
  lua_pushboolean(L, live && shs_storage_same(a, b));
  return 1;
}

static int storage_tostring(lua_State *L) {
  const struct shs_storage *self = shs_lua_test_object(L, 1);
  if (self != NULL && self->memory == NULL) {
    lua_pushfstring(L, "shstore %s (released)", shs_types[self->layout.type].name);
    return 1;
  }
  char text[SHS_DESCRIPTION_BYTES];
  shs_storage_describe(check_self(L), text);
  lua_pushstring(L, text);
  return 1;
}

static int set_source_prefix(lua_State *L) {
  shs_lua_check_string(L, 1, "prefix");
  lua_settop(L, 1);
  shs_lua_set_slot(L, SHS_SLOT_SOURCE_PREFIX);
  return 0;
}

static int caller(lua_State *L) {
  shs_lua_push_caller(L);
  return 1;
}

static int collect_seconds(lua_State *L) {
  lua_pushnumber(L, shs_lua_collect_seconds(L));
  return 1;
}

static int describe(lua_State *L) {
  shs_lua_describe(L, 1);
  return 1;
}

static const luaL_Reg methods[] = {
    {"size", storage_size},
    {"shape", storage_shape},
    {"type", storage_type},
    {"element_size", storage_element_size},
    {"nbytes", storage_nbytes},
    {"device", storage_device},
    {"at", storage_at},
    {"put", storage_put_at},
    {"fill", storage_fill},
    {"copy", storage_copy},
    {"gather", storage_gather},
    {"slice", storage_slice},
    {"row", storage_row},
    {"reshape", storage_reshape},
    {"reinterpret", storage_reinterpret},
    {"readonly", storage_readonly},
    {"set", storage_set},
    {"totable", storage_totable},
    {"bytes", storage_bytes},
    {"release", storage_release},
    {NULL, NULL},
};

static const luaL_Reg functions[] = {
    {"get", storage_get},
    {"put", storage_put},
    {"equal", storage_equal},
    {"tostring", storage_tostring},
    {"caller", caller},
    {"set_source_prefix", set_source_prefix},
    {"describe", describe},
    {"collect_seconds", collect_seconds},
    {NULL, NULL},
};

/* shstore/storage/elements.lua declares these leading fields again, for the FFI. */
_Static_assert(offsetof(struct shs_storage, offset) == 8 &&
                   offsetof(struct shs_storage, count) == 16 &&
                   offsetof(struct shs_storage, readonly) == 24 &&
                   offsetof(struct shs_storage, layout) == 32 &&
                   offsetof(struct shs_layout, dims) == 2 &&
                   offsetof(struct shs_layout, shape) == 8 &&
                   offsetof(struct shs_memory, base) == 0 &&
                   offsetof(struct shs_memory, device) == 8 &&
                   offsetof(struct shs_memory, flags) == 12 && SHS_MEMORY_UNZEROED == 32,
               "the FFI's view of a storage is out of date");

SHS_LUA_MODULE(storage) {
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  luaL_register(L, NULL, shs_lua_constructors);

  lua_newtable(L);
  luaL_register(L, NULL, methods);
  luaL_register(L, NULL, shs_lua_constructor_methods);
  lua_setfield(L, -2, "methods");

  lua_createtable(L, 0, SHS_TYPE_COUNT);
  for (enum shs_type type = 0; type < SHS_TYPE_COUNT; type++) {
    shs_lua_push_metatable(L, type);
    lua_setfield(L, -2, shs_types[type].name);
  }
  lua_setfield(L, -2, "metatables");

  lua_pushliteral(L, SHSTORE_VERSION);
  lua_setfield(L, -2, "version");
  return 1;
}
