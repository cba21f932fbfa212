#include "native.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shstore.h"

#define MESSAGE_ROOM 1024

int push_failure(lua_State *L, int code, const char *format, ...) {
  char message[MESSAGE_ROOM];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  const char *name = strerrorname_np(code);
  lua_pushnil(L);
  lua_pushstring(L, message);
  lua_pushstring(L, name != NULL ? name : "EIO");
  return 3;
}

int push_system_failure(lua_State *L, int code, const char *action) {
  return push_failure(L, code, "%s: %s", action, strerror(code));
}

void *push_object(lua_State *L, size_t size, const char *class, const luaL_Reg *methods) {
  void *object = memset(lua_newuserdata(L, size), 0, size);
  if (luaL_newmetatable(L, class)) {
    luaL_register(L, NULL, methods);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
  }
  lua_setmetatable(L, -2);
  return object;
}

static int open_once(const char *path, int flags, mode_t mode) {
  int fd = open(path, flags | O_CLOEXEC | O_NOCTTY, mode);
  if (fd < 0 || fd > STDERR_FILENO)
    return fd < 0 ? -errno : fd;
  /* The host has closed a standard stream, and what it prints must not end up in this file. */
  int lifted = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  int result = lifted < 0 ? -errno : lifted;
  close(fd);
  return result;
}

int open_file(lua_State *L, const char *path, int flags, mode_t mode) {
  int fd = open_once(path, flags, mode);
  if (fd != -EMFILE || !lua_gc(L, LUA_GCISRUNNING, 0))
    return fd;
  /* The first cycle finds a dropped iterator, and only the second the reader that it had. */
  lua_gc(L, LUA_GCCOLLECT, 0);
  lua_gc(L, LUA_GCCOLLECT, 0);
  return open_once(path, flags, mode);
}

static locale_t utf8;

static void make_utf8_locale(void) {
  utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

locale_t utf8_locale(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, make_utf8_locale);
  return utf8;
}

/* is_utf8(text) */
static int is_utf8(lua_State *L) {
  const char *text = luaL_checkstring(L, 1);
  locale_t callers = uselocale(utf8_locale());
  size_t characters = mbstowcs(NULL, text, 0);
  uselocale(callers);
  lua_pushboolean(L, characters != (size_t)-1);
  return 1;
}

/* system_failure(errno, action), for what Lua's own files report. */
static int system_failure(lua_State *L) {
  return push_system_failure(L, luaL_checkint(L, 1), luaL_checkstring(L, 2));
}

/* commit(table, key, value, result) sets the field and gives the result. As a tail call it does
 * both or neither, since Ctrl-C cannot come between them. */
static int commit(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 4);
  lua_insert(L, 1);
  lua_rawset(L, 2);
  lua_settop(L, 1);
  return 1;
}

SHSTORE_API int luaopen_shstore_data_native(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"is_utf8", is_utf8}, {"system_failure", system_failure}, {"commit", commit}, {NULL, NULL}};
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  luaL_register(L, NULL, files_functions);
  luaL_register(L, NULL, folder_functions);
  luaL_register(L, NULL, gzip_functions);
  luaL_register(L, NULL, reader_functions);
  luaL_register(L, NULL, writer_functions);
  return 1;
}
