/* Listing a folder. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "native.h"

#define CLASS "shstore.data.listing"

struct listing {
  int fd; /* 0 if none */
  struct dirent **entries;
  int count;
};

static void end_listing(struct listing *listing) {
  if (listing->fd != 0)
    close(listing->fd);
  for (int i = 0; i < listing->count; i++)
    free(listing->entries[i]);
  free(listing->entries);
  *listing = (struct listing){0};
}

static int collect_listing(lua_State *L) {
  end_listing(luaL_checkudata(L, 1, CLASS));
  return 0;
}

static int is_visible(const struct dirent *entry) {
  return entry->d_name[0] != '.';
}

/* By bytes, where alphasort would follow the locale. */
static int compare_names(const struct dirent **a, const struct dirent **b) {
  return strcmp((*a)->d_name, (*b)->d_name);
}

/* A link counts as what it leads to, and a broken one as a file. */
static bool is_folder(int parent, const struct dirent *entry) {
  if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN)
    return entry->d_type == DT_DIR;
  struct stat found;
  return fstatat(parent, entry->d_name, &found, 0) == 0 && S_ISDIR(found.st_mode);
}

/* Each path is made here in one piece, since making strings is most of what a listing costs. */
static void push_paths(lua_State *L, const struct listing *listing, const char *folder) {
  char path[2 * PATH_MAX];
  char *name = stpcpy(path, folder); /* which fits, as it could be opened */
  int counts[2] = {0, 0}, lists = lua_gettop(L) + 1;
  lua_createtable(L, listing->count, 0);
  lua_newtable(L);
  for (int i = 0; i < listing->count; i++) {
    const struct dirent *entry = listing->entries[i];
    int list = is_folder(listing->fd, entry);
    size_t length = strnlen(entry->d_name, PATH_MAX);
    lua_pushlstring(L, path, (size_t)((char *)mempcpy(name, entry->d_name, length) - path));
    lua_rawseti(L, lists + list, ++counts[list]);
  }
}

/* list(folder), whose path ends in a slash, gives the sorted paths of its files and of its folders,
 * but for those whose names start with a dot. */
static int list(lua_State *L) {
  static const luaL_Reg methods[] = {{"__gc", collect_listing}, {NULL, NULL}};
  const char *folder = luaL_checkstring(L, 1);
  struct listing *listing = push_object(L, sizeof *listing, CLASS, methods);
  int fd = open_file(L, folder, O_RDONLY | O_DIRECTORY, 0);
  if (fd < 0)
    return push_system_failure(L, -fd, "cannot list");
  listing->fd = fd;
  listing->count = scandirat(fd, ".", &listing->entries, is_visible, compare_names);
  int error = listing->count < 0 ? errno : 0;
  if (error == 0)
    push_paths(L, listing, folder);
  end_listing(listing);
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

const luaL_Reg folder_functions[] = {{"list", list}, {"resolve", resolve}, {NULL, NULL}};
