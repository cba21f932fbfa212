/* A galaxy. This program owns the stars and the clock, Lua workers move the stars, and any other
 * process can watch them by name. It runs until Ctrl-C. */
#include <lauxlib.h>
#include <lualib.h>
#include <math.h>
#include <shstore_lua.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { STARS = 100000, STEPS_PER_SECOND = 30 };

struct star {
  float x, y, vx, vy;
};

static volatile sig_atomic_t stopping;

static void stop(int number) {
  stopping = number;
}

static void fail(const char *message) {
  (void)fprintf(stderr, "host: %s\n", message);
  exit(EXIT_FAILURE);
}

static void check(int status) {
  if (status < 0)
    fail(shstore_error_message());
}

/* A bar of stars on circular orbits. The inner ones turn faster, which winds it into a spiral. */
static void scatter(struct star *stars) {
  for (int i = 0; i < STARS; i++) {
    double radius = 0.05 + 0.95 * drand48(), angle = M_PI * (i % 2) + drand48() - drand48();
    float across = (float)cos(angle), up = (float)sin(angle);
    stars[i] = (struct star){(float)radius * across, (float)radius * up, -up, across};
  }
}

/* The script is given the stars, and leaves on the stack the function that steps them. */
static lua_State *start_script(const char *path, const shstore_storage *stars) {
  lua_State *L = luaL_newstate();
  if (L == NULL)
    fail("no memory for Lua");
  luaL_openlibs(L);
  shstore_lua_preload(L);
  if (luaL_loadfile(L, path) != 0)
    fail(lua_tostring(L, -1));
  shstore_lua_push_storage(L, stars);
  if (lua_pcall(L, 1, 1, 0) != 0)
    fail(lua_tostring(L, -1));
  return L;
}

static void step(lua_State *L, double dt) {
  lua_pushvalue(L, -1);
  lua_pushnumber(L, dt);
  if (lua_pcall(L, 1, 0, 0) != 0)
    fail(lua_tostring(L, -1));
}

int main(int argc, char **argv) {
  if (argc != 3)
    fail("usage: host SCRIPT NAME");
  (void)signal(SIGINT, stop);

  shstore_storage *stars;
  int64_t shape[] = {STARS, sizeof(struct star) / sizeof(float)};
  shstore_options options = {.name = argv[2]};
  check(shstore_storage_new(SHSTORE_FLOAT32, 2, shape, &options, &stars));
  scatter(shstore_storage_data(stars));

  lua_State *L = start_script(argv[1], stars);
  long steps = 0;
  for (; !stopping; steps++) {
    step(L, 0.002);
    usleep(1000000 / STEPS_PER_SECOND);
  }
  const struct star *first = shstore_storage_data(stars);
  printf("after %ld steps, the first star is at %.4f, %.4f\n", steps, first->x, first->y);

  lua_close(L); /* which ends the workers */
  shstore_storage_release(stars);
  return EXIT_SUCCESS;
}
