/* A prefix is values that are encoded once for many messages, as the function of `map` is. A
 * message that includes one refers back into it as into its own earlier values. So each decoding
 * still makes a copy of its own, in which a table that both have is one table. */
#ifndef SHS_LUA_CODEC_PREFIX_H
#define SHS_LUA_CODEC_PREFIX_H

#include "lua/codec.h"
#include "lua/codec/seen.h"

/* Added to a place in the prefix, to tell it from one in the message. */
#define SHS_IN_PREFIX (UINT64_C(1) << 48)

/* A userdata, whose environment keeps alive what `seen` has the addresses of. */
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
