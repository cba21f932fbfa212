/* The serializer as pools and channels use it: many values, and no Lua string in between. */
#ifndef SHS_LUA_CODEC_H
#define SHS_LUA_CODEC_H

#include "lua/binding.h"

struct shs_encoding {
  struct shs_custody custody;
  bool functions, copy;
  /* The receiver only calls the first value. If that is a function with no upvalues, the receiver
   * may then hand out the same closure each time. */
  bool calls_first;
  /* What an error's path calls the values: `first_name` for the first if it is set, and then
   * `name` with a number, as in "argument 2.items[3]". */
  const char *first_name, *name;
};

/* It lives in the Lua state until that state next encodes, which any finalizer may do: use it
 * before the next call that can allocate Lua memory. */
struct shs_encoded {
  const void *bytes;
  size_t length;
  /* The memories that it refers to, each once. Retain any that is to be kept. */
  struct shs_memory *const *memories;
  size_t memory_count;
};

/* Encodes the `count` values from the absolute stack index `first`, leaving the stack as it was. If
 * one cannot be sent it raises, with every count as it was. */
void shs_lua_encode(lua_State *L, int first, int count, const struct shs_encoding *encoding,
                    struct shs_encoded *encoded);

/* Pushes a message's values and returns how many, or a negative status with a message. It raises
 * only when Lua's own memory is out. The bytes stay the caller's, as do the descriptors (NULL for
 * none); after a failure the caller discards the message. */
int shs_lua_decode(lua_State *L, const void *bytes, size_t length, bool functions,
                   const struct shs_descriptors *descriptors);

#endif
