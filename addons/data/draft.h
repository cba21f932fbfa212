/* A new file that takes a path's place only when it is complete. */
#ifndef SHS_DATA_DRAFT_H
#define SHS_DATA_DRAFT_H

#include <limits.h>

#include "native.h"

/* All zeros is a draft that has not begun. */
struct draft {
  int fd;
  bool replaces;
  char target[PATH_MAX];
  char temporary[PATH_MAX]; /* its name meanwhile, if it has one */
};

/* Each gives 0 or an errno. Discard the draft in the end, whatever happened. */
int draft_begin(lua_State *L, struct draft *draft, const char *path);
int draft_publish(struct draft *draft);
void draft_discard(struct draft *draft);

#endif
