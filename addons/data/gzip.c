#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "native.h"

#define CLASS "shstore.data.gzip"
/* zlib reads straight into the caller's memory when asked for at least twice this much. */
#define ZLIB_BUFFER_BYTES (BLOCK_BYTES / 4)

bool gzip_open(struct gzip *gzip, int fd) {
  gzip->file = gzdopen(fd, "rb");
  if (gzip->file == NULL)
    close(fd);
  else
    gzbuffer(gzip->file, ZLIB_BUFFER_BYTES);
  return gzip->file != NULL;
}

ssize_t gzip_read(struct gzip *gzip, void *to, size_t bytes) {
  int count = gzread(gzip->file, to, (unsigned)bytes), system_error = errno, status;
  if (count > 0)
    return count;
  gzerror(gzip->file, &status);
  if (status == Z_OK)
    return 0;
  gzip->error = status == Z_ERRNO ? system_error : status == Z_MEM_ERROR ? ENOMEM : EBADMSG;
  gzip->problem = status == Z_BUF_ERROR ? "truncated: its gzip data is cut off"
                                        : "damaged: its gzip data is invalid or fails its checksum";
  return -1;
}

int gzip_push_failure(lua_State *L, const struct gzip *gzip) {
  if (gzip->error != EBADMSG)
    return push_system_failure(L, gzip->error, "cannot read");
  return push_failure(L, EBADMSG, "%s", gzip->problem);
}

void gzip_close(struct gzip *gzip) {
  if (gzip->file != NULL)
    gzclose(gzip->file);
  gzip->file = NULL;
}

struct gzip_object {
  struct gzip gzip;
  char block[BLOCK_BYTES];
};

/* file:read() gives the next block, which is empty at the end. */
static int read_block(lua_State *L) {
  struct gzip_object *object = luaL_checkudata(L, 1, CLASS);
  luaL_argcheck(L, object->gzip.file != NULL, 1, "closed");
  ssize_t count = gzip_read(&object->gzip, object->block, sizeof object->block);
  if (count < 0)
    return gzip_push_failure(L, &object->gzip);
  lua_pushlstring(L, object->block, (size_t)count);
  return 1;
}

static int close_object(lua_State *L) {
  gzip_close(&((struct gzip_object *)luaL_checkudata(L, 1, CLASS))->gzip);
  return 0;
}

/* open_gzip(path) */
static int open_gzip(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"read", read_block}, {"close", close_object}, {"__gc", close_object}, {NULL, NULL}};
  const char *path = luaL_checkstring(L, 1);
  struct gzip_object *object = push_object(L, sizeof *object, CLASS, methods);
  int fd = open_file(L, path, O_RDONLY, 0);
  if (fd < 0 || !gzip_open(&object->gzip, fd))
    return push_system_failure(L, fd < 0 ? -fd : ENOMEM, "cannot read");
  return 1;
}

const luaL_Reg gzip_functions[] = {{"open_gzip", open_gzip}, {NULL, NULL}};
