/* A prefix is a list of values that is encoded once for many messages, such as the function of
 * `map`. A message that includes one refers back into it as it would to its own earlier values.
 * Each decoding still makes its own copy of them, and a table that is in both parts comes out as
 * one table. */
#ifndef SHS_LUA_CODEC_PREFIX_H
#define SHS_LUA_CODEC_PREFIX_H

#include "lua/codec.h"
#include "lua/codec/seen.h"

/* Added to a place in the prefix, to tell it from one in the message. */
#define SHS_IN_PREFIX (UINT64_C(1) << 48)

/* A userdata. Its environment keeps the encoded values alive, since `seen` has their addresses. */
struct shs_prefix {
  /* Its message, on the heap. The tag of a value is marked there when a message refers to it. */
  struct shs_storage bytes;
  struct shs_seen seen;
  /* What it refers to, each retained. */
  struct shs_buffer memories;
  bool has_copies;
};

/* prefix(fn, ...), and end_prefix(prefix), which the collector would otherwise do. */
int shs_lua_new_prefix(lua_State *L);
int shs_lua_end_prefix(lua_State *L);

#endif
