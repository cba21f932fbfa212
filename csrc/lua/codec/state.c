#include "lua/codec/state.h"

#include "core/memory/kinds.h"
#include "lua/base/state.h"

/* A workspace keeps this much between messages, so that a stream of large ones reuses
 * warm pages. */
#define KEPT_BYTES ((size_t)32 << 20)

static const char *const hook_names[SHS_HOOK_COUNT] = {
    [SHS_HOOK_DESCRIBE] = "describe",
    [SHS_HOOK_LOAD] = "load",
    [SHS_HOOK_NEW_CELL] = "new_cell",
    [SHS_HOOK_SCAN_MODULES] = "scan_modules",
    [SHS_HOOK_NAME_OF] = "name_of",
    [SHS_HOOK_FIND_REGISTERED] = "find_registered",
    [SHS_HOOK_FIND_IN_MODULE] = "find_in_module",
    [SHS_HOOK_MODULES] = "modules",
    [SHS_HOOK_REGISTERED_NAMES] = "registered_names",
    [SHS_HOOK_PACK] = "pack",
    [SHS_HOOK_FIND_MAKER] = "find_maker",
    [SHS_HOOK_EXPLAIN] = "explain",
    [SHS_HOOK_ATTACHED_POLICY] = "attached_policy",
};

/* Its address is the registry's key for the current workspace, which leads to the codec. */
static char workspace_key;

static int free_workspace(lua_State *L) {
  struct shs_workspace *workspace = lua_touserdata(L, 1);
  shs_buffer_free(&workspace->message);
  shs_buffer_free(&workspace->attachments);
  shs_buffer_free(&workspace->memories);
  shs_seen_free(&workspace->seen);
  /* While the state closes, later finalizers may still encode. They must make their own. */
  workspace->busy = true;
  return 0;
}

static int free_codec(lua_State *L) {
  struct shs_codec *codec = lua_touserdata(L, 1);
  shs_buffer_free(&codec->scanned);
  shs_seen_free(&codec->marks);
  codec->peeks = false;
  return 0;
}

void *shs_codec_push_zeroed(lua_State *L, size_t bytes, lua_CFunction finalizer) {
  void *userdata = memset(lua_newuserdata(L, bytes), 0, bytes);
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, finalizer);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  return userdata;
}

static void make_current(lua_State *L) {
  lua_pushlightuserdata(L, &workspace_key);
  lua_pushvalue(L, -2);
  lua_rawset(L, LUA_REGISTRYINDEX);
}

static struct shs_workspace *push_new_workspace(lua_State *L, struct shs_codec *codec) {
  struct shs_workspace *workspace = shs_codec_push_zeroed(L, sizeof *workspace, free_workspace);
  workspace->codec = codec;
  return workspace;
}

static bool can_peek(lua_State *L, int hooks) {
  lua_getfield(L, hooks, "peek_samples");
  lua_call(L, 0, 3);
  bool works = !lua_isnil(L, -1) && shs_peek_test(L, lua_gettop(L) - 2);
  lua_pop(L, 3);
  return works;
}

/* Its array never moves or shrinks, since no other key is ever added. */
static void push_prototypes(lua_State *L) {
  lua_createtable(L, SHS_CACHED_PROTOTYPES, 0);
  shs_lua_make_weak(L, "v");
}

void shs_codec_install(lua_State *L, int index) {
  shs_lua_require(L, "shstore.native.guard");
  lua_pop(L, 1);
  struct shs_codec *codec = shs_codec_push_zeroed(L, sizeof *codec, free_codec);
  luaL_ref(L, LUA_REGISTRYINDEX);
  for (int hook = 0; hook < SHS_HOOK_COUNT; hook++) {
    lua_getfield(L, index, hook_names[hook]);
    codec->hooks[hook] = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  lua_getfield(L, index, "modules");
  codec->modules = lua_topointer(L, -1);
  lua_pop(L, 1);
  push_prototypes(L);
  codec->prototypes = lua_topointer(L, -1);
  codec->prototypes_reference = luaL_ref(L, LUA_REGISTRYINDEX);
  codec->peeks = can_peek(L, index);
  shs_seen_clear(&codec->marks);
  push_new_workspace(L, codec);
  make_current(L);
  lua_pop(L, 1);
}

static struct shs_workspace *push_current(lua_State *L) {
  lua_pushlightuserdata(L, &workspace_key);
  lua_rawget(L, LUA_REGISTRYINDEX);
  return lua_touserdata(L, -1);
}

static struct shs_workspace *push_workspace(lua_State *L) {
  struct shs_workspace *workspace = push_current(L);
  if (workspace != NULL)
    return workspace;
  lua_getglobal(L, "require");
  lua_pushliteral(L, "shstore.serializer");
  lua_call(L, 1, 0);
  lua_pop(L, 1);
  workspace = push_current(L);
  if (workspace == NULL)
    shs_lua_raise(L, "shstore.serializer did not install itself");
  return workspace;
}

struct shs_codec *shs_codec_of(lua_State *L) {
  struct shs_codec *codec = push_workspace(L)->codec;
  lua_pop(L, 1);
  return codec;
}

bool shs_workspace_has_copies(const struct shs_workspace *workspace) {
  const struct shs_attachment *list = (const struct shs_attachment *)workspace->attachments.bytes;
  for (size_t i = 0; i < workspace->attachments.length / sizeof *list; i++)
    if (list[i].storage->memory != NULL && !shs_memory_is_shared(list[i].storage->memory))
      return true;
  return false;
}

void shs_workspace_trim(struct shs_workspace *workspace) {
  if (workspace->message.capacity > KEPT_BYTES)
    shs_buffer_free(&workspace->message);
  if (workspace->seen.capacity > KEPT_BYTES / sizeof(struct shs_seen_entry)) {
    shs_seen_free(&workspace->seen);
    shs_buffer_free(&workspace->attachments);
    shs_buffer_free(&workspace->memories);
  }
}

struct shs_workspace *shs_workspace_take(lua_State *L) {
  struct shs_workspace *workspace = push_workspace(L);
  if (workspace->busy) {
    workspace->displaced = true;
    workspace = push_new_workspace(L, workspace->codec);
    lua_remove(L, -2);
    make_current(L);
  }
  workspace->busy = true;
  shs_workspace_trim(workspace);
  return workspace;
}

void shs_workspace_return(lua_State *L, struct shs_workspace *workspace) {
  SHS_ASSERT(workspace->busy && lua_touserdata(L, -1) == workspace);
  if (workspace->displaced)
    make_current(L);
  workspace->busy = workspace->displaced = false;
  lua_pop(L, 1);
}

void shs_codec_mark(lua_State *L, struct shs_codec *codec, const void *address,
                    enum shs_mark mark) {
  if (!codec->peeks)
    return;
  struct shs_seen_entry *entry = shs_seen_at(&codec->marks, address);
  if (entry == NULL)
    shs_lua_raise(L, "out of memory: there is no room to note another name");
  entry->place |= mark;
  codec->names_round++;
}

static void count_down(int **count) {
  --**count;
}

bool shs_codec_call(lua_State *L, struct shs_codec *codec, int arguments, int results) {
  if (codec->running_hooks == SHS_MAX_RUNNING_HOOKS) {
    lua_pushfstring(L, "hooks are nested more than %d deep", SHS_MAX_RUNNING_HOOKS);
    return false;
  }
  int *running __attribute__((cleanup(count_down))) = &codec->running_hooks;
  ++*running;
  enum shs_call_status status = shs_lua_protect(L, arguments, results);
  if (status == SHS_INTERRUPTED)
    shs_lua_rethrow(L, status);
  return status == SHS_RETURNED;
}

void shs_codec_release_memories(struct shs_buffer *list) {
  struct shs_memory **memories = (struct shs_memory **)list->bytes;
  for (size_t i = 0; i < list->length / sizeof(struct shs_memory *); i++)
    shs_memory_release(memories[i]);
  shs_buffer_free(list);
}

static size_t bytes_of_entries(const struct peek_table *table) {
  return ((size_t)table->last_node + 1) * sizeof *table->nodes;
}

bool shs_codec_modules_are_as_scanned(const struct shs_codec *codec) {
  return codec->peeks && codec->scan_is_complete &&
         bytes_of_entries(codec->modules) == codec->scanned.length &&
         memcmp(codec->modules->nodes, codec->scanned.bytes, codec->scanned.length) == 0;
}

void shs_codec_scan_modules(lua_State *L, struct shs_codec *codec, bool thorough) {
  if (!thorough && shs_codec_modules_are_as_scanned(codec))
    return;
  /* The entries are noted first, so that a module loaded by a finalizer counts as a change. */
  codec->scan_is_complete = false;
  codec->names_round++;
  shs_buffer_clear(&codec->scanned);
  if (codec->peeks)
    shs_buffer_put(&codec->scanned, codec->modules->nodes, bytes_of_entries(codec->modules));
  shs_codec_push(L, codec, SHS_HOOK_SCAN_MODULES);
  lua_pushboolean(L, thorough);
  lua_call(L, 1, 0);
  codec->scan_is_complete = true;
}

bool shs_codec_find_code(lua_State *L, struct shs_codec *codec, int index, struct shs_code *code) {
  const struct peek_function *function = lua_topointer(L, index);
  const struct shs_code *known = codec->peeks ? shs_codec_known_code(codec, function) : NULL;
  if (known != NULL) {
    *code = *known;
    return false;
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, codec->prototypes_reference);
  shs_codec_push(L, codec, SHS_HOOK_DESCRIBE);
  lua_pushvalue(L, index);
  lua_call(L, 1, 4);
  bool is_new = lua_toboolean(L, -1);
  code->upvalue_kinds = lua_tolstring(L, -2, &code->upvalue_count);
  code->bytes = lua_tolstring(L, -3, &code->length);
  lua_pop(L, 3);
  if (codec->peeks) {
    code->instructions = function->instructions;
    codec->code[shs_codec_slot(function)] = *code;
    lua_pushvalue(L, -1);
    lua_rawseti(L, -3, shs_codec_slot(function));
  }
  lua_pop(L, 2);
  return is_new;
}

bool shs_codec_is_registered(lua_State *L, const struct shs_codec *codec, int index) {
  shs_codec_push(L, codec, SHS_HOOK_REGISTERED_NAMES);
  lua_pushvalue(L, index);
  lua_rawget(L, -2);
  bool found = !lua_isnil(L, -1);
  lua_pop(L, 2);
  return found;
}

const char *shs_codec_error_text(lua_State *L) {
  if (lua_type(L, -1) != LUA_TSTRING)
    return shs_lua_describe(L, lua_gettop(L));
  return lua_tostring(L, -1);
}
