/* What Lua's io library lacks: listing a folder, measuring a file, and reading into a storage. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <lualib.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "native.h"
#include "shstore_lua.h"

#define LISTING_CLASS "shstore.data.listing"

static int close_listing(lua_State *L) {
  DIR **listing = luaL_checkudata(L, 1, LISTING_CLASS);
  if (*listing != NULL)
    closedir(*listing);
  *listing = NULL;
  return 0;
}

/* A link counts as what it leads to, and a broken one as a file. */
static bool is_folder(DIR *listing, const struct dirent *entry) {
  if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN)
    return entry->d_type == DT_DIR;
  struct stat found;
  return fstatat(dirfd(listing), entry->d_name, &found, 0) == 0 && S_ISDIR(found.st_mode);
}

/* Pushes a list of the files and one of the folders, and gives 0 or an errno. */
static int push_names(lua_State *L, DIR *listing) {
  int counts[2] = {0, 0}, lists = lua_gettop(L) + 1;
  lua_newtable(L);
  lua_newtable(L);
  for (;;) {
    errno = 0;
    const struct dirent *entry = readdir(listing);
    if (entry == NULL)
      return errno;
    int list = is_folder(listing, entry);
    lua_pushstring(L, entry->d_name);
    lua_rawseti(L, lists + list, ++counts[list]);
  }
}

/* list(path) gives the names of its files and of its folders, "." and ".." among them. */
static int list(lua_State *L) {
  static const luaL_Reg methods[] = {{"__gc", close_listing}, {NULL, NULL}};
  const char *path = luaL_checkstring(L, 1);
  DIR **listing = push_object(L, sizeof(DIR *), LISTING_CLASS, methods);
  int fd = open_file(L, path, O_RDONLY | O_DIRECTORY, 0);
  if (fd < 0)
    return push_system_failure(L, -fd, "cannot list");
  *listing = fdopendir(fd);
  if (*listing == NULL) {
    close(fd);
    return push_system_failure(L, ENOMEM, "cannot list");
  }
  int error = push_names(L, *listing);
  closedir(*listing);
  *listing = NULL;
  return error != 0 ? push_system_failure(L, error, "cannot list") : 2;
}

/* resolve(path) gives the path from the root, with no link in it. */
static int resolve(lua_State *L) {
  char resolved[PATH_MAX];
  if (realpath(luaL_checkstring(L, 1), resolved) == NULL)
    return push_system_failure(L, errno, "cannot list");
  lua_pushstring(L, resolved);
  return 1;
}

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

const luaL_Reg files_functions[] = {
    {"list", list}, {"resolve", resolve}, {"measure", measure}, {"fill", fill}, {NULL, NULL}};
