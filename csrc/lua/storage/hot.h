/* What the methods that loops call most tell the loader. */
#ifndef SHS_LUA_HOT_H
#define SHS_LUA_HOT_H

#include <stddef.h>
#include <stdint.h>

/* The thread's latest `s:row(index)`. It is only a hint: the memory may be gone. */
struct shs_taken_row {
  uintptr_t address;
  size_t bytes;
  int64_t index;
};
extern _Thread_local struct shs_taken_row shs_lua_taken_row;

#endif
