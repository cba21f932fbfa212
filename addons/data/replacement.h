/* A new file that takes a path's place only when it is complete. */
#ifndef SHS_DATA_REPLACEMENT_H
#define SHS_DATA_REPLACEMENT_H

#include <limits.h>

#include "native.h"

/* All zeros is one that has not begun. */
struct replacement {
  int fd;
  bool replaces;
  char target[PATH_MAX];
  char temporary[PATH_MAX]; /* its name meanwhile, if it has one */
};

/* Each gives 0 or an errno. Call replacement_end afterwards, whatever happened. */
int replacement_begin(lua_State *L, struct replacement *file, const char *path);
int replacement_commit(struct replacement *file);
void replacement_end(struct replacement *file);

#endif
