/* Reads LuaJIT's objects in place, several times faster than its API can. Nothing is written.
 *
 * These layouts are those of a build with 64-bit object references. The serializer compares each
 * with what the API says when it loads, and uses only the API if any differs. */
#ifndef SHS_LUA_CODEC_PEEK_H
#define SHS_LUA_CODEC_PEEK_H

#include <lua.h>

#include "core/base/bytes.h"

/* Whether the layouts are right. From stack index `first` it takes two closures of one prototype,
 * each with a closed upvalue, and a closure of another. */
bool shs_peek_test(lua_State *L, int first);

/* A double, or else a kind in the top bits of a NaN, and an address or an integer below it. */
typedef uint64_t peek_value;
#define PEEK_ADDRESS_BITS 47

enum peek_kind {
  PEEK_NIL = 0,
  PEEK_FALSE = 1,
  PEEK_TRUE = 2,
  PEEK_STRING = 4,
  PEEK_FUNCTION = 8,
  PEEK_TABLE = 11,
  PEEK_USERDATA = 12,
  /* Only where LuaJIT keeps integers apart, as on aarch64. Every higher kind is a double. */
  PEEK_INTEGER = 13,
};

struct peek_state {
  uint64_t unused[4];
  const peek_value *base, *top;
};

struct peek_string {
  uint32_t unused[5], length;
  char bytes[];
};

struct peek_node {
  peek_value value, key;
  uint64_t unused;
};

struct peek_table {
  uint64_t unused[2];
  const peek_value *array; /* from key 0 */
  uint64_t unused_link;
  const void *metatable;
  const struct peek_node *nodes;
  uint32_t array_size, last_node;
  const struct peek_node *free_top;
};

struct peek_upvalue {
  uint64_t unused[2];
  peek_value closed;
  uint64_t unused_link;
  const peek_value *value;
};

struct peek_function {
  uint8_t unused_header[10], is_native;
  uint64_t unused[2];
  /* The same in all closures of one prototype, so it identifies the prototype while that lives. */
  const void *instructions;
  const struct peek_upvalue *upvalues[];
};

struct peek_userdata {
  uint64_t unused[4];
  const void *metatable;
  uint64_t unused_padding;
  uint64_t payload[];
};

static inline peek_value peek_stack(lua_State *L, int index) {
  return ((const struct peek_state *)L)->base[index - 1];
}

static inline uint32_t peek_kind(peek_value value) {
  return ~(uint32_t)((int64_t)value >> PEEK_ADDRESS_BITS);
}

static inline const void *peek_object(peek_value value) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return (const void *)(uintptr_t)(value & ((UINT64_C(1) << PEEK_ADDRESS_BITS) - 1));
}

static inline bool peek_is_number(peek_value value) {
  return peek_kind(value) >= PEEK_INTEGER;
}

static inline double peek_number(peek_value value) {
  if (peek_kind(value) == PEEK_INTEGER)
    return (int32_t)value;
  double number;
  memcpy(&number, &value, sizeof number);
  return number;
}

#endif
