/* The serializer as pools and channels use it: many values, and no Lua string in between. */
#ifndef SHS_LUA_CODEC_H
#define SHS_LUA_CODEC_H

#include "core/message/incoming.h"
#include "lua/binding.h"

struct shs_prefix;

struct shs_encoding {
  struct shs_custody custody;
  bool functions, copy;
  /* The receiver only calls the first value. If that is a function with no upvalues, the receiver
   * may then hand out the same closure each time. */
  bool calls_first;
  /* What an error's path calls the values: `first_name` for the first if it is set, and then
   * `name` with a number, as in "argument 2.items[3]". */
  const char *first_name, *name;
  /* If set, the message includes it. */
  struct shs_prefix *prefix;
  /* Only for making a prefix: the stack index of a table that is to keep the encoded values
   * alive. */
  int roots;
};

/* Encodes the `count` values from the absolute stack index `first`, leaving the stack as it was. If
 * one cannot be sent it raises, with every count as it was.
 *
 * The message lives in the Lua state until that state next encodes, which any finalizer may do:
 * queue or abort it before the next call that can allocate Lua memory. */
const struct shs_outgoing *shs_lua_encode(lua_State *L, int first, int count,
                                          const struct shs_encoding *encoding);

enum shs_decoding { SHS_DECODE_DATA, SHS_DECODE_FUNCTIONS, SHS_DECODE_JOB };

/* Pushes a message's values and returns how many, or a negative status with a message. Either way
 * the caller then commits or aborts it. It raises only when it is interrupted, after which the
 * message can be decoded again. */
int shs_lua_decode(lua_State *L, struct shs_incoming *incoming, enum shs_decoding decoding);
/* The same for a message that is damaged unless it has exactly one value. */
int shs_lua_decode_one(lua_State *L, struct shs_incoming *incoming, enum shs_decoding decoding);

#endif
