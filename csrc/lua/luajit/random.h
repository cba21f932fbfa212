/* Writes the state of math.random, which lua/shstore/luajit/random.lua finds. That is much quicker
 * than math.randomseed, and the loader does it for every sample. */
#ifndef SHS_LUA_RANDOM_H
#define SHS_LUA_RANDOM_H

#include "core/storage/shuffle.h"

#define SHS_GENERATOR_WORDS 4
/* LuaJIT's generator sticks at 0 unless each word has a bit set above its lowest 17. */
#define SHS_LEAST_GENERATOR_WORD (UINT64_C(1) << 17)

static inline void shs_lua_seed_generator(uint64_t *generator, uint64_t key) {
  for (uint64_t i = 0; i < SHS_GENERATOR_WORDS; i++) {
    uint64_t word = shs_random_word(key, i);
    generator[i] = word < SHS_LEAST_GENERATOR_WORD ? word + SHS_LEAST_GENERATOR_WORD : word;
  }
}

#endif
