/* A galaxy. This program keeps the clock and publishes each frame of stars on a topic, Lua workers
 * move the stars, and any other process can watch them by name. It runs until Ctrl-C. */
#include <lauxlib.h>
#include <lualib.h>
#include <math.h>
#include <shstore_lua.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { STARS = 100000, STEPS_PER_SECOND = 30, PATH_BYTES = 4096 };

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
static shstore_storage *first_frame(void) {
  shstore_storage *frame;
  int64_t shape[] = {STARS, sizeof(struct star)};
  check(shstore_storage_new(SHSTORE_UINT8, 2, shape, NULL, &frame));
  struct star *stars = shstore_storage_data(frame);
  for (int i = 0; i < STARS; i++) {
    double radius = 0.05 + 0.95 * drand48(), angle = M_PI * (i % 2) + drand48() - drand48();
    float across = (float)cos(angle), up = (float)sin(angle);
    stars[i] = (struct star){(float)radius * across, (float)radius * up, -up, across};
  }
  return frame;
}

static int log_line(lua_State *L) {
  printf("process %d: %s\n", (int)getpid(), luaL_checkstring(L, 1));
  (void)fflush(stdout);
  return 0;
}

static int add_bindings(lua_State *L) {
  lua_register(L, "log", log_line);
  return 0;
}

/* Leaves the script's table of functions on the stack. */
static lua_State *start_script(const char *folder) {
  lua_State *L = luaL_newstate();
  if (L == NULL)
    fail("no memory for Lua");
  luaL_openlibs(L);
  shstore_lua_preload(L);
  add_bindings(L);
  shstore_lua_on_fresh_worker(L, add_bindings, NULL);

  if (luaL_loadfile(L, lua_pushfstring(L, "%s/main.lua", folder)) != 0)
    fail(lua_tostring(L, -1));
  lua_pushstring(L, folder);
  shstore_storage *frame = first_frame();
  shstore_lua_push_storage(L, frame);
  shstore_storage_release(frame);
  if (lua_pcall(L, 2, 1, 0) != 0)
    fail(lua_tostring(L, -1));
  return L;
}

/* Calls one of the script's functions, and pushes its result. A script's error is only reported. */
static bool call(lua_State *L, const char *name, double argument) {
  lua_getfield(L, -1, name);
  lua_pushnumber(L, argument);
  if (lua_pcall(L, 1, 1, 0) == 0)
    return true;
  (void)fprintf(stderr, "host: %s\n", lua_tostring(L, -1));
  return false;
}

static bool step(lua_State *L, shstore_topic *topic) {
  bool has_moved = call(L, "step", 0.002);
  if (has_moved)
    check(shstore_topic_publish_storage(topic, shstore_lua_test_storage(L, -1), NULL));
  lua_pop(L, 1);
  return has_moved;
}

static bool reload(lua_State *L) {
  bool has_loaded = call(L, "reload", 0);
  lua_pop(L, 1);
  return has_loaded;
}

static int64_t time_of_change(const char *path) {
  struct stat file;
  return stat(path, &file) == 0 ? file.st_mtim.tv_sec * 1000000000 + file.st_mtim.tv_nsec : 0;
}

/* After a step that fails, the galaxy stands still until the script has been mended. */
static void run(lua_State *L, shstore_topic *topic, const char *folder) {
  char path[PATH_BYTES];
  (void)snprintf(path, sizeof path, "%s/gravity.lua", folder);
  int64_t loaded = -1;
  for (bool is_sound = false; !stopping; usleep(1000000 / STEPS_PER_SECOND)) {
    int64_t changed = time_of_change(path);
    if (changed != loaded && reload(L))
      is_sound = true;
    loaded = changed;
    is_sound = is_sound && step(L, topic);
  }
}

int main(int argc, char **argv) {
  if (argc != 3)
    fail("usage: host FOLDER NAME");
  (void)signal(SIGINT, stop);

  shstore_topic *topic;
  check(shstore_topic_new(1, &(shstore_options){.name = argv[2]}, &topic));
  lua_State *L = start_script(argv[1]);
  run(L, topic, argv[1]);
  lua_close(L); /* which ends the workers */
  shstore_topic_release(topic);
  return EXIT_SUCCESS;
}
