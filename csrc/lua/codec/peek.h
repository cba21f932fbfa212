/* Two facts that LuaJIT's API gives only slowly, read from its objects instead. Each reading is
 * tested when the serializer loads, and has a slower way to fall back on. */
#ifndef SHS_LUA_CODEC_PEEK_H
#define SHS_LUA_CODEC_PEEK_H

#include <lua.h>

#include "core/buffer.h"

/* Whether shs_peek_prototype works. Takes two closures of one prototype and a third of another,
 * all of a build with 64-bit object references, from stack index `first`. */
bool shs_peek_test_prototypes(lua_State *L, int first);
/* Whether shs_peek_entries works, on such a build. */
bool shs_peek_test_entries(lua_State *L);

/* An address that the closures of one prototype have in common, and no others while it lives. */
static inline const void *shs_peek_prototype(const void *closure) {
  const void *bytecode;
  memcpy(&bytecode, (const char *)closure + 32, sizeof bytecode);
  return bytecode;
}

/* Bytes that change whenever the value of a string key does. */
struct shs_reader shs_peek_entries(const void *table);

#endif
