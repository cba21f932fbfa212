/* The module shstore.image.native.
 *
 * Any Lua allocation can raise, or run a finalizer that releases a storage or calls this module
 * again. So each function first takes all that it needs from Lua, then borrows its storages and
 * does its work with no call that allocates, and only then pushes its results.
 *
 * A failure gives nil, a message and the name of an errno. Misuse gives no name. */
#include <errno.h>
#include <lauxlib.h>
#include <limits.h>
#include <string.h>

#include "save.h"
#include "shstore_lua.h"
#include "store.h"

enum { MISUSE = -1 };

/* The upvalue of every function. */
struct state {
  struct context context;
  const struct kernels *kernels;
  bool closed;
};

/* Every function's first arguments. They are followed by its own. */
enum { SOURCE = 1, SOURCE_KIND, SETTINGS };
enum source_kind { FROM_PATH, FROM_BYTES, FROM_PIXELS };

struct call {
  lua_State *L;
  enum source_kind kind;
  struct source source;
  int width, height; /* upright */
};

/* ---- Settings, which the Lua half has checked ---- */

static double number_setting(lua_State *L, const char *name) {
  lua_getfield(L, SETTINGS, name);
  double value = lua_isboolean(L, -1) ? lua_toboolean(L, -1) : lua_tonumber(L, -1);
  lua_pop(L, 1);
  return value;
}

static int integer_setting(lua_State *L, const char *name) {
  double value = number_setting(L, name);
  return value >= 0 && value <= INT_MAX ? (int)value : 0;
}

static struct call begin_call(lua_State *L) {
  static const char *const KINDS[] = {"path", "bytes", "pixels", NULL};
  struct call call = {.L = L, .kind = (enum source_kind)luaL_checkoption(L, SOURCE_KIND, 0, KINDS)};
  luaL_checktype(L, SETTINGS, LUA_TTABLE);
  int channels = integer_setting(L, "channels");
  call.source.channels = channels == 1 || channels == 4 ? channels : 3;
  call.source.orient = integer_setting(L, "orient");
  call.source.max_pixels = number_setting(L, "max_pixels");
  if (lua_type(L, SOURCE) == LUA_TSTRING)
    call.source.bytes = (const uint8_t *)lua_tolstring(L, SOURCE, &call.source.size);
  if (call.kind == FROM_PATH)
    call.source.path = luaL_checkstring(L, SOURCE);
  return call;
}

/* ---- Storages ---- */

static shstore_storage *borrow(struct context *context, lua_State *L, int index, const char *what) {
  shstore_storage *storage = shstore_lua_test_storage(L, index);
  if (storage == NULL)
    context_fail(context, MISUSE, "%s is a released storage", what);
  if (shstore_storage_device(storage) >= 0)
    context_fail(context, MISUSE, "%s must be in host memory, not on a device", what);
  return storage;
}

static shstore_storage *borrow_bytes(struct context *context, lua_State *L, int index,
                                     const char *what) {
  shstore_storage *storage = borrow(context, L, index, what);
  if (shstore_storage_type(storage) != SHSTORE_UINT8)
    context_fail(context, MISUSE, "%s must be a uint8 storage, got %s", what,
                 shstore_type_name(shstore_storage_type(storage)));
  return storage;
}

static _Noreturn void refuse_shape(struct context *context, const shstore_storage *storage,
                                   const char *expectation) {
  char shape[SHSTORE_MAX_DIMS * sizeof ", 9223372036854775807"];
  for (int i = 0, length = 0; i < shstore_storage_dims(storage); i++)
    length += snprintf(shape + length, sizeof shape - (size_t)length, "%s%lld", i > 0 ? ", " : "",
                       (long long)shstore_storage_shape(storage)[i]);
  context_fail(context, MISUSE, "%s, got { %s }", expectation, shape);
}

static struct pixels borrow_pixels(struct context *context, lua_State *L, int index) {
  shstore_storage *storage = borrow_bytes(context, L, index, "pixels");
  const int64_t *shape = shstore_storage_shape(storage);
  int dims = shstore_storage_dims(storage);
  int64_t channels = dims == 2 ? 1 : dims == 3 ? shape[2] : 0;
  if ((channels != 1 && channels != 3 && channels != 4) || shstore_storage_count(storage) == 0 ||
      shape[0] > INT_MAX || shape[1] > INT_MAX)
    refuse_shape(context, storage,
                 "pixels must have the shape { height, width, channels }, with 1, 3 or 4 channels");
  return (struct pixels){shstore_storage_data(storage), (int)shape[1], (int)shape[0],
                         (int)channels};
}

static const struct source *borrow_source(struct context *context, struct call *call) {
  if (call->kind == FROM_PIXELS) {
    call->source.pixels = borrow_pixels(context, call->L, SOURCE);
  } else if (lua_type(call->L, SOURCE) != LUA_TSTRING) {
    shstore_storage *storage = borrow_bytes(context, call->L, SOURCE, "source");
    call->source.bytes = shstore_storage_data(storage);
    call->source.size = shstore_storage_nbytes(storage);
  }
  return &call->source;
}

/* type_of(value): the type of a live storage, or nil. Unlike a method call, it makes no garbage. */
static int type_of(lua_State *L) {
  shstore_storage *storage = shstore_lua_test_storage(L, 1);
  lua_pushstring(L, storage != NULL ? shstore_type_name(shstore_storage_type(storage)) : NULL);
  return 1;
}

/* ---- Running ---- */

/* Pushes a failure, unless `error` is 0, and gives the number of values pushed. */
static int push_failure(lua_State *L, int error, const char *message) {
  if (error == 0)
    return 0;
  lua_pushnil(L);
  lua_pushstring(L, message);
  const char *name = error == MISUSE ? NULL : strerrorname_np(error);
  lua_pushstring(L, error == MISUSE || name != NULL ? name : "EIO");
  return 3;
}

/* Ends the use of a context. The message is copied out first, as pushing it may reuse that. */
static int finish(lua_State *L, struct context *context, void (*end)(struct context *)) {
  char message[sizeof context->message];
  int error = context->error;
  memcpy(message, context->message, sizeof message);
  end(context);
  return push_failure(L, error, message);
}

static int run(lua_State *L, void (*work)(struct context *, void *), void *argument) {
  struct state *state = lua_touserdata(L, lua_upvalueindex(1));
  context_run(&state->context, work, argument);
  return finish(L, &state->context, state->closed ? context_close : context_reset);
}

/* ---- size(source, kind, settings) ---- */

static void measure(struct context *context, void *argument) {
  struct call *call = argument;
  struct reader *reader = reader_open_header(context, borrow_source(context, call));
  call->width = reader_upright_width(reader);
  call->height = reader_upright_height(reader);
}

static int size(lua_State *L) {
  struct call call = begin_call(L);
  int failure = run(L, measure, &call);
  if (failure > 0)
    return failure;
  lua_pushinteger(L, call.width);
  lua_pushinteger(L, call.height);
  return 2;
}

/* ---- decode(source, kind, settings, new) ---- */

/* `new(height, width, channels)` makes the result, so Lua runs in the middle of this call. It
 * therefore has a context of its own, and its own reference to the source. */
enum { NEW = SETTINGS + 1 };

struct decoding {
  struct call call;
  shstore_storage *source;
  bool raised;
};

static void decode_into_new(struct context *context, void *argument) {
  struct decoding *decoding = argument;
  lua_State *L = decoding->call.L;
  struct reader *reader = reader_open(context, borrow_source(context, &decoding->call));
  shstore_storage *source = shstore_lua_test_storage(L, SOURCE);
  if (source != NULL && (decoding->source = shstore_storage_retain(source)) == NULL)
    context_fail_system(context, ENOMEM);

  int width = reader_upright_width(reader), height = reader_upright_height(reader);
  lua_pushvalue(L, NEW);
  lua_pushinteger(L, height);
  lua_pushinteger(L, width);
  lua_pushinteger(L, reader->channels);
  decoding->raised = lua_pcall(L, 3, 1, 0) != 0;
  if (decoding->raised)
    return;
  struct pixels result = borrow_pixels(context, L, -1);
  if (result.width != width || result.height != height || result.channels != reader->channels)
    context_fail(context, MISUSE, "the new storage has the wrong shape");
  reader_read_upright(reader, result.data);
}

static int decode(lua_State *L) {
  struct decoding decoding = {.call = begin_call(L)};
  struct context context = {0};
  context_run(&context, decode_into_new, &decoding);
  shstore_storage_release(decoding.source);
  int failure = finish(L, &context, context_close);
  return decoding.raised ? lua_error(L) : failure > 0 ? failure : 1;
}

/* ---- transform(source, kind, settings, out, levels, random) ---- */

enum { OUT = SETTINGS + 1, LEVELS, RANDOM };

struct transforming {
  struct call call;
  struct crop crop;
  bool flip, quick;
  struct destination destination;
  size_t levels_size;
  const struct kernels *kernels;
};

static double draw(lua_State *L) {
  lua_pushvalue(L, RANDOM);
  lua_call(L, 0, 1);
  double value = lua_tonumber(L, -1);
  lua_pop(L, 1);
  if (!(value >= 0 && value < 1))
    luaL_error(L, "math.random() must give a number from 0 to just under 1");
  return value;
}

static void read_crop(lua_State *L, struct crop *crop) {
  static const char *const KINDS[] = {"none", "box", "center", "random", NULL};
  lua_getfield(L, SETTINGS, "crop");
  *crop = (struct crop){.kind = (enum crop_kind)luaL_checkoption(L, -1, NULL, KINDS)};
  crop->width = integer_setting(L, "width");
  crop->height = integer_setting(L, "height");
  if (crop->kind == CROP_BOX)
    crop->box = (struct window){integer_setting(L, "box_left"), integer_setting(L, "box_top"),
                                integer_setting(L, "box_width"), integer_setting(L, "box_height")};
  if (crop->kind == CROP_CENTER)
    crop->resize = integer_setting(L, "resize");
  if (crop->kind != CROP_RANDOM)
    return;
  crop->area[0] = number_setting(L, "least_area");
  crop->area[1] = number_setting(L, "most_area");
  crop->ratio[0] = number_setting(L, "least_ratio");
  crop->ratio[1] = number_setting(L, "most_ratio");
  for (int i = 0; i < CROP_DRAWS; i++)
    crop->draws[i] = draw(L);
}

static double channel_setting(lua_State *L, const char *name, int channel) {
  lua_getfield(L, SETTINGS, name);
  luaL_checktype(L, -1, LUA_TTABLE);
  lua_rawgeti(L, -1, channel + 1);
  double value = lua_tonumber(L, -1);
  lua_pop(L, 2);
  return value;
}

static void check_out_shape(struct context *context, const shstore_storage *out,
                            const struct transforming *work) {
  int channels = work->call.source.channels, height = work->crop.height, width = work->crop.width;
  const int64_t planar[] = {channels, height, width}, packed[] = {height, width, channels};
  int dims = channels == 1 && shstore_storage_dims(out) == 2 ? 2 : 3;
  const int64_t *wanted = work->destination.planar && dims == 3 ? planar : packed;
  if (shstore_storage_dims(out) == dims && shstore_storage_count(out) > 0 &&
      memcmp(shstore_storage_shape(out), wanted, (size_t)dims * sizeof *wanted) == 0)
    return;
  char expectation[96];
  wanted = work->destination.planar ? planar : packed;
  (void)snprintf(expectation, sizeof expectation, "out must have the shape { %d, %d, %d }",
                 (int)wanted[0], (int)wanted[1], (int)wanted[2]);
  refuse_shape(context, out, expectation);
}

static void borrow_out(struct context *context, struct transforming *work) {
  shstore_storage *out = borrow(context, work->call.L, OUT, "out");
  if (shstore_storage_is_readonly(out))
    context_fail(context, MISUSE, "out is read-only");
  check_out_shape(context, out, work);
  size_t size = shstore_type_size(shstore_storage_type(out));
  if (size > 4 || work->levels_size != size * 256 * (size_t)work->call.source.channels)
    context_fail(context, MISUSE, "the transform has been altered");
  work->destination.element_size = size;
  work->destination.data = shstore_storage_data(out);
}

/* Nothing is written until the image has been read, so a failure leaves `out` as it was. */
static void transform_into(struct context *context, void *argument) {
  struct transforming *work = argument;
  borrow_out(context, work);
  struct reader *reader = reader_open(context, borrow_source(context, &work->call));
  struct span x, y;
  crop_choose(context, &work->crop, reader_upright_width(reader), reader_upright_height(reader), &x,
              &y);
  x.reversed = work->flip;
  struct resized image = resize(reader, x, y, work->quick, work->kernels);
  store(&work->destination, &image, work->kernels);
}

static int transform(lua_State *L) {
  struct transforming work = {.call = begin_call(L)};
  work.kernels = ((struct state *)lua_touserdata(L, lua_upvalueindex(1)))->kernels;
  work.destination.levels = luaL_checklstring(L, LEVELS, &work.levels_size);
  work.destination.planar = integer_setting(L, "planar");
  for (int i = 0; i < work.call.source.channels; i++)
    work.destination.scalings[i] =
        (struct scaling){channel_setting(L, "scale", i), channel_setting(L, "bias", i)};
  work.quick = integer_setting(L, "quick");
  read_crop(L, &work.crop);
  double flip = number_setting(L, "flip");
  work.flip = flip > 0 && draw(L) < flip;
  int failure = run(L, transform_into, &work);
  if (failure == 0)
    lua_pushvalue(L, OUT);
  return failure > 0 ? failure : 1;
}

/* ---- save(path, pixels) ---- */

static void save_pixels(struct context *context, void *L) {
  struct pixels pixels = borrow_pixels(context, L, 2);
  save_png(context, lua_tostring(L, 1), &pixels);
}

static int save(lua_State *L) {
  luaL_checktype(L, 1, LUA_TSTRING);
  int failure = run(L, save_pixels, L);
  if (failure == 0)
    lua_pushboolean(L, true);
  return failure > 0 ? failure : 1;
}

/* ---- The module ---- */

/* A later finalizer may still call the module, and each such call then frees what it used. */
static int close_state(lua_State *L) {
  struct state *state = lua_touserdata(L, 1);
  context_close(&state->context);
  state->closed = true;
  return 0;
}

SHSTORE_API int luaopen_shstore_image_native(lua_State *L) {
  static const luaL_Reg FUNCTIONS[] = {{"type_of", type_of},     {"size", size}, {"decode", decode},
                                       {"transform", transform}, {"save", save}, {NULL, NULL}};
  const struct kernels *kernels = kernels_choose();
  lua_newtable(L);
  lua_pushstring(L, kernels->name);
  lua_setfield(L, -2, "kernels");

  struct state *state = lua_newuserdata(L, sizeof *state);
  *state = (struct state){.kernels = kernels};
  lua_newtable(L);
  lua_pushcfunction(L, close_state);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  luaL_setfuncs(L, FUNCTIONS, 1);
  return 1;
}
