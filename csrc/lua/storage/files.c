/* shstore.read and s:write; shstore.load and s:save. */
#include <limits.h>
#include <lualib.h>

#include "core/base/error.h"
#include "core/files/npy.h"
#include "core/files/raw.h"
#include "lua/base/interrupt.h"

/* How many times to try mapping a path that others keep replacing. */
#define MAP_ATTEMPTS 16

/* Lua runs only in protected calls while a stream is open. If one raises, the error waits on the
 * stack until the core has cleaned up. */
struct call {
  struct shs_stream_host host; /* first */
  struct shs_stream stream;
  lua_State *L;
  FILE *const *file; /* in the Lua file, if it is one */
  bool raised;
  int shortage; /* for `collect`, which clears it unless a second try might succeed */
};

/* The Lua code that ran may have closed the file. */
static bool can_go_on(const struct call *call) {
  return !call->raised && (call->file == NULL || *call->file != NULL);
}

/* A handler for Ctrl-C sets a debug hook, which raises. */
static bool proceed(struct shs_stream_host *host) {
  struct call *call = (struct call *)host;
  call->raised = call->raised || !shs_lua_try_hook(call->L);
  return can_go_on(call);
}

static int collect(lua_State *L) {
  struct call *call = lua_touserdata(L, 1);
  if (!shs_lua_collect_for(L, call->shortage))
    call->shortage = 0;
  return 0;
}

static bool reclaim(struct shs_stream_host *host, int status) {
  struct call *call = (struct call *)host;
  call->shortage = status;
  call->raised = call->raised || lua_cpcall(call->L, collect, call) != 0;
  return can_go_on(call) && call->shortage != 0;
}

static struct call check_call(lua_State *L, int index, bool writing) {
  FILE *const *file = luaL_testudata(L, index, LUA_FILEHANDLE);
  struct call call = {.host = {proceed, reclaim}, .stream.writing = writing, .L = L, .file = file};
  if (file != NULL && *file == NULL)
    shs_lua_raise(L, "file is closed");
  if (file != NULL)
    call.stream.file = *file;
  else if (lua_type(L, index) == LUA_TSTRING)
    call.stream.path = shs_lua_check_string(L, index, "path");
  else if (lua_type(L, index) == LUA_TNUMBER)
    call.stream.fd = (int)shs_lua_check_integer(L, index, "file descriptor", 0, INT_MAX);
  else
    shs_lua_refuse(L, index, "file", "a path, a Lua file or a descriptor");
  return call;
}

static int begin(struct call *call) {
  call->stream.host = &call->host;
  return shs_stream_open(&call->stream);
}

/* Returns the value on top, or the failure. Running out of memory raises, as it does anywhere. A
 * read can run out of space only for the storage that it makes. */
static int finish(const struct call *call, int status) {
  if (call->raised)
    return lua_error(call->L);
  if (status == -EINTR && !can_go_on(call))
    shs_error_set("cannot %s: the file was closed meanwhile",
                  call->stream.writing ? "write" : "read");
  if (status == -ENOMEM || (status == -ENOSPC && !call->stream.writing))
    shs_lua_check(call->L, status);
  if (status < 0)
    return shs_lua_failure(call->L, status);
  if (!call->stream.writing)
    shs_lua_seal_object(call->L);
  return 1;
}

static int read_raw(lua_State *L) {
  static const char *const keys[] = {SHS_LUA_PLACEMENT_KEYS, NULL};
  lua_settop(L, 3);
  enum shs_type type = shs_lua_check_type(L, 1, "type");
  struct shs_placement placement;
  shs_lua_check_placement(L, 3, keys, &placement);
  struct shs_storage *storage = shs_lua_push_object(L);
  struct call call = check_call(L, 2, false);

  int status = begin(&call);
  if (status == 0)
    status = shs_raw_read(&call.stream, type, &placement, storage);
  return finish(&call, shs_stream_close(&call.stream, status));
}

static int map_npy(lua_State *L, const struct shs_placement *placement) {
  enum shs_map_mode mode = shs_lua_check_map_mode(L, -1);
  if (lua_type(L, 1) != LUA_TSTRING)
    shs_lua_refuse(L, 1, "path", "a string when there is a mode");
  if (placement->method != SHS_HEAP || shs_lua_push_option(L, 2, "shared"))
    shs_lua_raise(L, "mode maps the file itself, so it does not go with shared, name or device");
  struct shs_storage *storage = shs_lua_push_object(L);
  struct call call = check_call(L, 1, false);

  int status = -ESTALE;
  for (int attempt = 0; status == -ESTALE && attempt < MAP_ATTEMPTS; attempt++) {
    status = begin(&call);
    if (status == 0)
      status = shs_npy_map(&call.stream, mode, storage);
    status = shs_stream_close(&call.stream, status);
  }
  return status == -ENOSPC && !call.raised ? shs_lua_failure(L, status) : finish(&call, status);
}

static int load_npy(lua_State *L) {
  static const char *const keys[] = {"mode", SHS_LUA_PLACEMENT_KEYS, NULL};
  lua_settop(L, 2);
  struct shs_placement placement;
  shs_lua_check_placement(L, 2, keys, &placement);
  if (shs_lua_push_option(L, 2, "mode"))
    return map_npy(L, &placement);
  struct shs_storage *storage = shs_lua_push_object(L);
  struct call call = check_call(L, 1, false);

  int status = begin(&call);
  if (status == 0)
    status = shs_npy_read(&call.stream, &placement, storage);
  return finish(&call, shs_stream_close(&call.stream, status));
}

static int write_with(lua_State *L, int (*write)(struct shs_stream *, const struct shs_storage *)) {
  lua_settop(L, 2);
  const struct shs_storage *self = shs_lua_check_storage(L, 1, "self");
  struct call call = check_call(L, 2, true);
  lua_pushvalue(L, 1);

  /* A reference of its own, since a hook may release `self`. */
  struct shs_storage view;
  shs_storage_view(self, &view);
  int status = begin(&call);
  if (status == 0)
    status = write(&call.stream, &view);
  status = shs_stream_close(&call.stream, status);
  shs_storage_release(&view);
  return finish(&call, status);
}

static int write_raw(lua_State *L) {
  return write_with(L, shs_raw_write);
}

static int save_npy(lua_State *L) {
  int status = shs_npy_check_writable(shs_lua_check_storage(L, 1, "self"));
  return status < 0 ? shs_lua_failure(L, status) : write_with(L, shs_npy_write);
}

SHS_LUA_MODULE(files) {
  static const luaL_Reg functions[] = {{"read", read_raw},
                                       {"write", write_raw},
                                       {"load", load_npy},
                                       {"save", save_npy},
                                       {NULL, NULL}};
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  return 1;
}
