#include "lua/luajit/running.h"

#include "lua/binding.h"

/* Reading this far is safe: the global state shares its allocation with larger structures. */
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

/* Finds the word of the global state that points to the running coroutine, or gives NULL. Its
 * offset differs between versions, so this looks from two coroutines for a word that points to each
 * in turn. */
static const void *find_running(lua_State *L) {
  lua_State *other = lua_newthread(L);
  struct search search = {.words = ((const struct thread_head *)L)->global};
  /* With 32-bit references, that field points into each coroutine's own stack, and so differs. */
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

static void never_called(lua_State *L, lua_Debug *frame) {
  (void)L;
  (void)frame;
}

static bool shows_mask(lua_State *L, const volatile uint8_t *flags, int mask) {
  lua_sethook(L, never_called, mask, 0);
  return (*flags & (LUA_MASKCALL | LUA_MASKRET | LUA_MASKLINE | LUA_MASKCOUNT)) == mask;
}

/* The empty string is part of the global state, and the byte comes right after it. That is checked
 * by setting two masks. No Lua code runs before the program's own hook is back. */
uint8_t *shs_lua_find_hook_flags(lua_State *L) {
  lua_pushliteral(L, "");
  uint8_t *flags = (uint8_t *)lua_tostring(L, -1) + 1;
  lua_pop(L, 1);
  lua_Hook hook = lua_gethook(L);
  int mask = lua_gethookmask(L), count = lua_gethookcount(L);
  bool follows = shows_mask(L, flags, LUA_MASKRET) && shows_mask(L, flags, LUA_MASKLINE);
  lua_sethook(L, hook, mask, count);
  return follows ? flags : NULL;
}

static const uint8_t no_flags;

const volatile uint8_t *shs_lua_hook_flags(lua_State *L) {
  const uint8_t *flags = shs_lua_find_hook_flags(L);
  return flags != NULL ? flags : &no_flags;
}

/* The addresses for lua/shstore/luajit/running.lua. */
SHS_LUA_MODULE(running) {
  const void *coroutine = find_running(L);
  const volatile uint8_t *flags = shs_lua_hook_flags(L);
  lua_newtable(L);
  if (coroutine != NULL) {
    lua_pushlightuserdata(L, (void *)coroutine);
    lua_setfield(L, -2, "coroutine");
  }
  lua_pushlightuserdata(L, (void *)flags);
  lua_setfield(L, -2, "hook_flags");
  lua_pushboolean(L, flags != &no_flags);
  lua_setfield(L, -2, "has_hook_flags");
  shs_lua_set_number(L, "HOOK_ACTIVE", SHS_LUA_HOOK_ACTIVE);
  return 1;
}
