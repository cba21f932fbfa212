/* What Lua's io library lacks: measuring a file, and reading into a storage. */
#include <lualib.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "native.h"
#include "shstore_lua.h"

/* measure(path) gives the size of a regular file. */
static int measure(lua_State *L) {
  struct stat found;
  if (stat(luaL_checkstring(L, 1), &found) != 0)
    return push_system_failure(L, errno, "cannot read");
  if (S_ISDIR(found.st_mode))
    return push_failure(L, EISDIR, "this is a folder: data.folder lists the files in one");
  if (!S_ISREG(found.st_mode))
    return push_failure(L, ENODEV, "this is not a regular file: copy what it gives to one");
  lua_pushnumber(L, (lua_Number)found.st_size);
  return 1;
}

/* By a copy, because memory whose pointer was taken can no longer be shared under a name. */
static int put_block(const shstore_storage *bytes, int64_t first, void *block, int64_t count) {
  shstore_storage *from = NULL, *to = NULL;
  int status = shstore_storage_wrap(SHSTORE_UINT8, 1, &count, block, NULL, NULL, &from);
  if (status == 0)
    status = shstore_storage_slice(bytes, first, count, &to);
  if (status == 0)
    status = shstore_storage_copy(to, from);
  shstore_storage_release(from);
  shstore_storage_release(to);
  return status;
}

/* Gives 0, or a negative errno: -ENODATA if the file ends first. */
static int read_blocks(const shstore_storage *bytes, FILE *file) {
  void *block = malloc(BLOCK_BYTES);
  int status = block == NULL ? -ENOMEM : 0;
  size_t total = shstore_storage_nbytes(bytes);
  for (size_t done = 0; status == 0 && done < total; done += BLOCK_BYTES) {
    size_t count = total - done < BLOCK_BYTES ? total - done : BLOCK_BYTES;
    if (fread(block, 1, count, file) == count)
      status = put_block(bytes, (int64_t)done, block, (int64_t)count);
    else
      status = ferror(file) ? -errno : -ENODATA;
  }
  free(block);
  return status;
}

/* fill(bytes, file) fills a flat uint8 storage from a Lua file. */
static int fill(lua_State *L) {
  const shstore_storage *bytes = shstore_lua_check_storage(L, 1);
  FILE *file = *(FILE **)luaL_checkudata(L, 2, LUA_FILEHANDLE);
  luaL_argcheck(L, file != NULL, 2, "closed");
  int status = read_blocks(bytes, file);
  if (status == -ENODATA)
    return push_failure(L, EBADMSG, "truncated: it was cut while it was being read");
  if (status < 0)
    return push_system_failure(L, -status, "cannot read");
  lua_pushboolean(L, true);
  return 1;
}

const luaL_Reg files_functions[] = {{"measure", measure}, {"fill", fill}, {NULL, NULL}};
