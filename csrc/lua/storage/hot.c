/* The module "shstore.native.hot": the C half of the methods that loops call most. They are reached
 * through the FFI, with objects known to be storages. Each returns false, having changed nothing,
 * when it is not a plain success; the Lua half then calls the ordinary method, which raises.
 *
 * A trace cannot make a userdata. So `refill` makes empty ones, called blanks, in batches, and the
 * functions that give a new storage fill in a blank that the Lua half passes to them. */
#include "core/storage/copy.h"
#include "lua/base/access.h"

static bool is_on_host(const struct shs_storage *storage) {
  return storage->memory != NULL && !shs_storage_on_device(storage);
}

static bool fill(void *storage, double value) {
  return is_on_host(storage) && shs_storage_fill_number(storage, value) == 0;
}

static bool copy(void *to, void *from) {
  return is_on_host(to) && is_on_host(from) && shs_storage_copy(to, from, NULL) == 0;
}

static bool copy_scaled(void *to, void *from, double scale, double bias) {
  return is_on_host(to) && is_on_host(from) &&
         shs_storage_copy(to, from, &(struct shs_scaling){scale, bias}) == 0;
}

/* A blank may be in use already, if a finalizer ran while it was being taken and took it too. */
static bool is_blank(const struct shs_lua_object *object) {
  return object->api.value.layout.dims == 0;
}

/* Wrapped memory is refused, since only Lua's API can link a view to its owner. */
static bool can_view(const struct shs_storage *storage, double first, double rows) {
  return storage->memory != NULL && storage->memory->kind->method != SHS_WRAPPED && first >= 1 &&
         rows >= 0 && first <= (double)storage->layout.shape[0] - rows + 1 &&
         (double)(int64_t)first == first && (double)(int64_t)rows == rows;
}

static bool slice(void *blank, void *storage, double first, double rows) {
  if (!is_blank(blank) || !can_view(storage, first, rows))
    return false;
  shs_storage_slice(storage, (int64_t)first - 1, (int64_t)rows, blank);
  return true;
}

static void read_ahead(struct shs_read_ahead *hint, const struct shs_storage *row) {
  size_t bytes = shs_storage_bytes(row);
  uintptr_t distance = (uintptr_t)hint->later_row - (uintptr_t)hint->row;
  uintptr_t address = (uintptr_t)shs_storage_data(row) + distance * bytes;
  if (address != hint->prefetched)
    shs_prefetch_row(address, bytes);
  hint->prefetched = address;
}

static bool row(void *blank, void *storage, double index) {
  if (!is_blank(blank) || !can_view(storage, index, 1))
    return false;
  shs_storage_row(storage, (int64_t)index - 1, blank);
  struct shs_read_ahead *hint = &shs_lua_state_of(blank)->read_ahead;
  if (hint->row == (int64_t)index)
    read_ahead(hint, blank);
  return true;
}

static bool take_length(double number, int64_t *length) {
  if (!(number >= 0 && number <= (double)SHS_MAX_EXACT))
    return false;
  *length = (int64_t)number;
  return (double)*length == number;
}

/* Makes the blank a storage on the heap, with the first `dims` of the lengths as its shape. */
static bool create(void *blank, bool zero, int dims, double a, double b, double c, double d) {
  struct shs_storage *storage = blank;
  struct shs_pacing *pacing = &shs_lua_state_of(storage)->pacing;
  struct shs_layout layout = {.type = storage->layout.type, .dims = (uint8_t)dims};
  struct shs_placement placement = {
      .method = SHS_HEAP, .device = SHS_HOST, .zero = zero, .zero_later = true};
  if (!is_blank(blank) || !take_length(a, &layout.shape[0]) || !take_length(b, &layout.shape[1]) ||
      !take_length(c, &layout.shape[2]) || !take_length(d, &layout.shape[3]) ||
      shs_pacing_is_due(pacing) || shs_storage_create(&placement, &layout, storage) < 0)
    return false;
  shs_pacing_arrive(pacing, storage->memory);
  return true;
}

static bool release(void *storage) {
  return shs_lua_release_quickly(storage, SHS_LIFETIME_RELEASED);
}

/* NULL for a released storage. */
static void *expose(void *storage) {
  return ((struct shs_storage *)storage)->memory != NULL ? shs_storage_expose(storage) : NULL;
}

static bool is_spent(const struct shs_lua_object *object) {
  return object != NULL && !is_blank(object) && object->api.value.memory == NULL &&
         !object->is_kept;
}

/* refill(type, list, count, spent): puts `count` new blanks of that type at the start of the list.
 * Each entry that they replace gets the metatable `spent` if it has been released. That has no
 * finalizer, which saves a fifth of the time that a short-lived storage takes. */
static int refill(lua_State *L) {
  enum { LIST = 2, COUNT, SPENT, METATABLE };
  enum shs_type type = shs_lua_check_type(L, 1, "type");
  struct shs_lua_state *state = shs_lua_state(L);
  shs_lua_push_metatable(L, type);
  for (int i = 1, count = (int)lua_tointeger(L, COUNT); i <= count; i++) {
    lua_rawgeti(L, LIST, i);
    if (is_spent(lua_touserdata(L, -1))) {
      lua_pushvalue(L, SPENT);
      lua_setmetatable(L, -2);
    }
    shs_lua_push_bare(L, state)->layout.type = (uint8_t)type;
    lua_pushvalue(L, METATABLE);
    lua_setmetatable(L, -2);
    lua_rawseti(L, LIST, i);
    lua_settop(L, METATABLE);
  }
  return 0;
}

SHS_LUA_MODULE(hot) {
  static const struct shs_ffi_function functions[] = {
      SHS_FFI(bool, fill, (void *, double)),
      SHS_FFI(bool, copy, (void *, void *)),
      SHS_FFI(bool, copy_scaled, (void *, void *, double, double)),
      SHS_FFI(bool, slice, (void *, void *, double, double)),
      SHS_FFI(bool, row, (void *, void *, double)),
      SHS_FFI(bool, create, (void *, bool, int, double, double, double, double)),
      SHS_FFI(bool, release, (void *)),
      SHS_FFI(void *, expose, (void *)),
      SHS_FFI(double, shs_float16_to_double, (uint16_t)),
      SHS_FFI(double, shs_bfloat16_to_double, (uint16_t)),
      SHS_FFI(uint16_t, shs_float16_from_double, (double)),
      SHS_FFI(uint16_t, shs_bfloat16_from_double, (double)),
      {NULL, NULL, NULL},
  };
  shs_lua_push_ffi(L, functions);
  lua_pushcfunction(L, refill);
  lua_setfield(L, -2, "refill");
  return 1;
}
