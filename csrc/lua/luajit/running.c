/* What LuaJIT knows of the running code, but has no call to tell that a trace could make. Both
 * facts are in its global state, which is only read. */
#include "lua/base/state.h"

/* The global state is followed by larger things in the same allocation. */
#define WORDS_SEARCHED 128

/* The start of a lua_State, in a build with 64-bit object references. */
struct thread_head {
  uint64_t unused[2];
  const uintptr_t *global;
};

struct search {
  const uintptr_t *words;
  bool differs[WORDS_SEARCHED];
};

static int rule_out(lua_State *L) {
  struct search *search = lua_touserdata(L, 1);
  for (int i = 0; i < WORDS_SEARCHED; i++)
    search->differs[i] |= search->words[i] != (uintptr_t)L;
  return 0;
}

static void look_from(lua_State *thread, lua_State *L, struct search *search) {
  if (lua_cpcall(thread, rule_out, search) != 0) {
    lua_xmove(thread, L, 1);
    lua_error(L);
  }
}

/* The word's place differs between versions. It is the one that follows a change of coroutine. */
const void *shs_lua_find_running(lua_State *L) {
  lua_State *other = lua_newthread(L);
  struct search search = {.words = ((const struct thread_head *)L)->global};
  /* In any other build, that part of the head points into the coroutine's own stack. */
  bool has_layout = search.words == ((const struct thread_head *)other)->global;
  if (has_layout) {
    look_from(other, L, &search);
    look_from(L, L, &search);
  }
  lua_pop(L, 1);
  for (int i = 0; has_layout && i < WORDS_SEARCHED; i++)
    if (!search.differs[i])
      return &search.words[i];
  return NULL;
}

/* In every version, the empty string is part of the global state, and they come right after it. */
const volatile uint8_t *shs_lua_find_hook_flags(lua_State *L) {
  lua_pushliteral(L, "");
  const char *terminator = lua_tostring(L, -1);
  lua_pop(L, 1);
  return (const volatile uint8_t *)terminator + 1;
}
