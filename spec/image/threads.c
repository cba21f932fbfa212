/* A host that runs one script in several Lua states at once, each on a thread of its own. */
#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 4 };

static void *run(void *script) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  if (luaL_dostring(L, script)) {
    (void)fprintf(stderr, "%s\n", lua_tostring(L, -1));
    exit(1);
  }
  lua_close(L);
  return NULL;
}

int main(int count, char **words) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    if (count != 2 || pthread_create(&threads[i], NULL, run, words[1]) != 0)
      return 1;
  for (int i = 0; i < THREADS; i++)
    pthread_join(threads[i], NULL);
  return 0;
}
