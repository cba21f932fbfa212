/* The module "shstore.native.loader": shuffling, the step from one sample of a batch to the next,
 * and handing a batch over. Only the loader's own modules call it, with arguments that they have
 * checked. */
#include "core/convert.h"
#include "core/storage/copy.h"
#include "core/storage/shuffle.h"
#include "lua/base/state.h"
#include "lua/luajit/random.h"
#include "os/stream.h"
#include "os/system.h"

#define ROWS_AHEAD 3
/* As many as `tostring` and most JSON writers keep. */
#define FOURTEEN_DIGITS UINT64_C(100000000000000)

/* How far a sample has got. The caller reads these when a worker has died. */
enum mark { WAITING, RUNNING, DONE, FAILED, SKIPPED };

struct field {
  struct shs_storage *view; /* which the user's function may have released or set */
  struct shs_storage first; /* what the view is for the first sample; it owns no reference */
  size_t bytes;
};

/* A job's position in its batch. `aim` starts it, and each `advance` ends one sample and prepares
 * the next: it moves the views of the fields to that row, seeds math.random and sets the sample's
 * mark. A `batch` function counts as one sample whose views are whole. */
struct cursor {
  uint64_t key, *generator;
  struct shs_read_ahead *read_ahead;
  const int64_t *indices;
  volatile uint8_t *marks;
  int64_t count, next;
  bool zeroes;
  size_t field_count;
  struct field fields[];
};

/* The key of a random stream, from the arguments at `first` and after: a seed, then whole
 * numbers. */
static uint64_t key_of(lua_State *L, int first) {
  double seed = lua_tonumber(L, first) + 0.0; /* -0 is 0 */
  uint64_t key;
  memcpy(&key, &seed, sizeof key);
  for (int i = first + 1; !lua_isnoneornil(L, i); i++)
    key = shs_random_word(key, (uint64_t)lua_tonumber(L, i));
  return key;
}

/* seed(generator, seed, ...) */
static int seed(lua_State *L) {
  shs_lua_seed_generator(lua_touserdata(L, 1), key_of(L, 2));
  return 0;
}

/* blank(bytes): a userdata whose pages, unlike those of ffi.new, are left untouched. */
static int blank(lua_State *L) {
  lua_newuserdata(L, (size_t)lua_tointeger(L, 1));
  return 1;
}

/* shuffle(seed, ...) */
static int shuffle(lua_State *L) {
  uint64_t key = key_of(L, 1);
  *(struct shs_shuffle *)lua_newuserdata(L, sizeof(struct shs_shuffle)) =
      (struct shs_shuffle){.key = key};
  return 1;
}

/* draw(shuffle, slots, count): how many are drawn by now. */
static int draw(lua_State *L) {
  struct shs_shuffle *drawing = lua_touserdata(L, 1);
  shs_shuffle_draw(drawing, shs_lua_check_storage(L, 2, "slots"), (int64_t)lua_tonumber(L, 3));
  lua_pushnumber(L, (lua_Number)drawing->drawn);
  return 1;
}

/* pick(to, units or nil, offset, span, first, stride): fills `to` from the places `first`,
 * `first + stride` and so on, which go round among the `span` places from `offset` on. Without a
 * uint32 or int64 storage of units, each place holds its own number from 1. */
static int pick(lua_State *L) {
  const struct shs_storage *picked = shs_lua_check_storage(L, 1, "indices");
  const struct shs_storage *list = lua_isnil(L, 2) ? NULL : shs_lua_check_storage(L, 2, "units");
  int64_t *to = (int64_t *)shs_storage_data(picked);
  const void *units = list != NULL ? shs_storage_data(list) : NULL;
  int64_t offset = (int64_t)lua_tonumber(L, 3), span = (int64_t)lua_tonumber(L, 4);
  int64_t place = (int64_t)lua_tonumber(L, 5), stride = (int64_t)lua_tonumber(L, 6);
  for (int64_t i = 0; i < picked->count; i++, place += stride) {
    int64_t at = offset + (place < span ? place : place % span);
    if (list == NULL)
      to[i] = at + 1;
    else if (list->layout.type == SHS_INT64)
      to[i] = ((const int64_t *)units)[at];
    else
      to[i] = ((const uint32_t *)units)[at];
  }
  return shs_lua_return_self(L);
}

/* The shuffle's next choice among 1 to `count`, for things that pass through a buffer. */
static double choose(void *shuffle, double count) {
  return (double)shs_shuffle_choose(shuffle, (int64_t)count) + 1;
}

/* digest(string or storage), as docs/formats/loader-state.md defines it. */
static int digest(lua_State *L) {
  size_t length;
  const char *bytes = lua_tolstring(L, 1, &length);
  if (bytes == NULL) {
    const struct shs_storage *storage = shs_lua_check_storage(L, 1, "indices");
    bytes = shs_storage_data(storage);
    length = shs_storage_bytes(storage);
  }
  uint64_t sum = 0;
  for (size_t at = 0; at < length; at += sizeof sum) {
    uint64_t word = 0;
    if (length - at >= sizeof word)
      memcpy(&word, bytes + at, sizeof word);
    else
      memcpy(&word, bytes + at, length - at);
    sum += shs_random_word(word, at / sizeof word);
  }
  lua_pushnumber(L, (lua_Number)(sum % FOURTEEN_DIGITS));
  return 1;
}

/* cursor(generator, field count, zeroes): a cursor, which is reused for job after job. */
static int cursor(lua_State *L) {
  size_t field_count = (size_t)lua_tointeger(L, 2);
  struct shs_read_ahead *read_ahead = &shs_lua_state(L)->read_ahead;
  struct cursor *made = lua_newuserdata(L, sizeof *made + field_count * sizeof(struct field));
  *made = (struct cursor){.generator = lua_touserdata(L, 1),
                          .read_ahead = read_ahead,
                          .zeroes = lua_toboolean(L, 3),
                          .field_count = field_count};
  return 1;
}

/* aim(cursor, indices, marks, views, seed, ...): puts the cursor before a job's first sample. The
 * views must be on their first rows. The caller keeps the indices, the marks, the views and the
 * views' storages alive. */
static int aim(lua_State *L) {
  struct cursor *cursor = lua_touserdata(L, 1);
  const struct shs_storage *marks = shs_lua_check_storage(L, 3, "marks");
  cursor->key = key_of(L, 5);
  cursor->indices = (const int64_t *)shs_storage_data(shs_lua_check_storage(L, 2, "indices"));
  cursor->marks = (uint8_t *)shs_storage_data(marks);
  cursor->count = marks->count;
  cursor->next = 0;
  for (size_t i = 0; i < cursor->field_count; i++) {
    lua_rawgeti(L, 4, (int)i + 1);
    struct shs_storage *view = shs_lua_check_storage(L, -1, "a field");
    /* Streaming stores gain nothing if rows are zeroed first, which brings them into the cache. */
    view->is_streamed = !cursor->zeroes && view->memory->bytes >= SHS_BEYOND_CACHE;
    cursor->fields[i] = (struct field){view, *view, shs_storage_bytes(view)};
    lua_pop(L, 1);
  }
  return 0;
}

static void move_view(const struct field *field, int64_t row, bool zeroes) {
  struct shs_storage *view = field->view;
  if (view->memory != field->first.memory) {
    shs_storage_release(view);
    shs_memory_retain(field->first.memory);
  }
  *view = field->first;
  view->offset += (size_t)row * field->bytes;
  if (zeroes)
    memset(shs_storage_data(view), 0, field->bytes);
}

/* If the sample for one index reads that row of some storage, later samples will probably read
 * theirs. So `row` is told which to prefetch, as `gather` would. A wrong guess is harmless. */
static void plan_read_ahead(const struct cursor *cursor, int64_t row) {
  struct shs_read_ahead *hint = cursor->read_ahead;
  *hint = (struct shs_read_ahead){0};
  if (row + ROWS_AHEAD < cursor->count) {
    hint->row = cursor->indices[row];
    hint->later_row = cursor->indices[row + ROWS_AHEAD];
  }
}

/* Ends the running sample and prepares the next that waits. Gives its row from 1, or 0 for none.
 *
 * The JIT keeps the order of calls, so no draw or write of one sample moves past this one. */
static double advance(void *self) {
  struct cursor *cursor = self;
  int64_t row = cursor->next;
  if (row > 0 && cursor->marks[row - 1] == RUNNING)
    cursor->marks[row - 1] = DONE;
  while (row < cursor->count && cursor->marks[row] != WAITING)
    row++;
  plan_read_ahead(cursor, row);
  if (row == cursor->count)
    return 0;
  for (size_t i = 0; i < cursor->field_count; i++)
    move_view(&cursor->fields[i], row, cursor->zeroes);
  shs_lua_seed_generator(cursor->generator, shs_random_word(cursor->key, (uint64_t)row));
  cursor->marks[row] = RUNNING;
  cursor->next = row + 1;
  return (double)cursor->next;
}

/* Restores the views, in case the running sample released them or called `set`. */
static void restore_views(void *self) {
  const struct cursor *cursor = self;
  SHS_ASSERT(cursor->next > 0);
  for (size_t i = 0; i < cursor->field_count; i++)
    move_view(&cursor->fields[i], cursor->next - 1, false);
}

/* Copies a storage to the elements after the first `skipped` of another, with no view made. False
 * unless that is a plain success. */
static bool copy_at(void *destination, double skipped, void *source) {
  const struct shs_storage *from = source;
  struct shs_storage to = *(struct shs_storage *)destination;
  if (to.memory == NULL || from->memory == NULL || (int64_t)skipped + from->count > to.count)
    return false;
  to.offset += (size_t)skipped * shs_storage_element_size(&to);
  to.count = from->count;
  to.layout.dims = 1;
  to.layout.shape[0] = to.count;
  return shs_storage_copy(&to, from, NULL) == 0;
}

/* deliver(loader, before, after, ...): moves the loader's place on, and gives the rest. The
 * iterator ends in a tail call of this, so no hook can raise between the two. */
static int deliver(lua_State *L) {
  lua_pushliteral(L, "place");
  lua_pushvalue(L, -1);
  lua_rawget(L, 1);
  if (!lua_rawequal(L, -1, 2))
    shs_lua_raise(L, "the loader was moved on by a finalizer while it made a batch");
  lua_copy(L, 3, -1);
  lua_rawset(L, 1);
  return lua_gettop(L) - 3;
}

static double now(void) {
  return (double)shs_os_now() / (double)SHS_SECOND;
}

static int fresh_seed(lua_State *L) {
  lua_pushnumber(L, (lua_Number)(shs_os_random() % FOURTEEN_DIGITS));
  return 1;
}

static int errors_go_to_terminal(lua_State *L) {
  lua_pushboolean(L, shs_os_errors_go_to_terminal());
  return 1;
}

SHS_LUA_MODULE(loader) {
  static const luaL_Reg functions[] = {{"seed", seed},
                                       {"blank", blank},
                                       {"shuffle", shuffle},
                                       {"draw", draw},
                                       {"digest", digest},
                                       {"cursor", cursor},
                                       {"aim", aim},
                                       {"pick", pick},
                                       {"deliver", deliver},
                                       {"fresh_seed", fresh_seed},
                                       {"errors_go_to_terminal", errors_go_to_terminal},
                                       {NULL, NULL}};
  static const struct shs_ffi_function fast[] = {SHS_FFI(double, choose, (void *, double)),
                                                 SHS_FFI(double, advance, (void *)),
                                                 SHS_FFI(void, restore_views, (void *)),
                                                 SHS_FFI(bool, copy_at, (void *, double, void *)),
                                                 SHS_FFI(double, now, (void)),
                                                 {NULL, NULL, NULL}};
  static const char *const marks[] = {[WAITING] = "WAITING",
                                      [RUNNING] = "RUNNING",
                                      [DONE] = "DONE",
                                      [FAILED] = "FAILED",
                                      [SKIPPED] = "SKIPPED"};
  shs_lua_push_ffi(L, fast);
  luaL_register(L, NULL, functions);
  for (int mark = WAITING; mark <= SKIPPED; mark++) {
    lua_pushinteger(L, mark);
    lua_setfield(L, -2, marks[mark]);
  }
  return 1;
}
