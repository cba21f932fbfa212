#include "lua/codec/peek.h"

/* The end of LuaJIT's GCtab. */
struct hash_part {
  const uint8_t *nodes;
  uint32_t array_size, mask;
  const uint8_t *free_top;
};
#define HASH_PART_OFFSET 40
#define NODE_BYTES 24

static struct hash_part hash_part_of(const void *table) {
  struct hash_part part;
  memcpy(&part, (const char *)table + HASH_PART_OFFSET, sizeof part);
  return part;
}

struct shs_reader shs_peek_entries(const void *table) {
  struct hash_part part = hash_part_of(table);
  return shs_reader_on(part.nodes, ((size_t)part.mask + 1) * NODE_BYTES);
}

bool shs_peek_test_entries(lua_State *L) {
  enum { NODES = 8 };
  const double sought = 1234.5678;
  lua_createtable(L, 0, NODES);
  const void *table = lua_topointer(L, -1);
  /* No pointer is followed until the fields agree with each other. */
  struct hash_part part = hash_part_of(table);
  bool works = part.mask == NODES - 1 &&
               (uintptr_t)part.free_top - (uintptr_t)part.nodes == (uintptr_t)NODES * NODE_BYTES;
  if (works) {
    lua_pushnumber(L, sought);
    lua_setfield(L, -2, "key");
    struct shs_reader entries = shs_peek_entries(table);
    works = memmem(entries.at, (size_t)(entries.end - entries.at), &sought, sizeof sought) != NULL;
  }
  lua_pop(L, 1);
  return works;
}

bool shs_peek_test_prototypes(lua_State *L, int first) {
  const void *one = shs_peek_prototype(lua_topointer(L, first));
  const void *sibling = shs_peek_prototype(lua_topointer(L, first + 1));
  const void *stranger = shs_peek_prototype(lua_topointer(L, first + 2));
  return one == sibling && one != stranger;
}
