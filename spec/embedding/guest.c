#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>
#define DESCRIPTOR_METHOD "'heap'"
#else
#include <dirent.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#define DESCRIPTOR_METHOD "'fd'"
#endif

#include "host.h"

enum { THREADS = 4, ROUNDS = 150, WATCHES = 60 };

/* A little of everything, `rounds` times. It adds `rounds` to the first counter. */
static const char exercise[] =
    "local counters, channel, rounds = ...\n"
    "local shstore = require 'shstore'\n"
    "for round = 1, rounds do\n"
    "  local method = round % 10 == 0 and " DESCRIPTOR_METHOD
    " or round % 25 == 1 and 'name' or 'heap'\n"
    "  local made = shstore.new('int32', { 8, 1024 }, { shared = method })\n"
    "  made:row(2):copy(made:row(1):fill(round), 2)\n"
    "  local weak = made:weak()\n"
    "  assert(assert(shstore.open(made:share()))[1025] == 2 * round)\n"
    "  assert(shstore.decode(shstore.encode { made })[1] == weak:lock())\n"
    "  assert(channel:send { round, made:clone() })\n"
    "  local message = assert(channel:receive())\n"
    "  assert(message[2][1] == message[1] and message[2][3000] == 0)\n"
    "  assert(shstore.open(counters:share()) == counters)\n"
    "  counters:atomic_add(1, 1)\n"
    "  if round % 50 == 0 then shstore.trim() shstore.stats() end\n"
    "end";

/* Watches a topic through more objects than keep their threads, so that each state ends those of
 * others, and makes a dictionary grow and shrink under them. */
static const char watching[] =
    "local topic, dict, rounds = ...\n"
    "local shstore, readers, key = require 'shstore', {}, tostring {}\n"
    "for round = 1, rounds do\n"
    "  local reader, made = assert(shstore.open(topic:share())), shstore.from('int32', { round })\n"
    "  readers[round] = reader\n"
    "  if round % 5 == 0 and jit.os ~= 'Windows' then reader:fd() end\n"
    "  shstore.select({ shstore.channel(1), readers[math.random(round)] }, 0.001)\n"
    "  while reader:receive(0) do end\n"
    "  shstore.select({ reader }, 0.001)\n"
    "  topic:publish(round)\n"
    "  assert(shstore.select { reader } == 1)\n"
    "  assert(dict:set(key, { made, ('x'):rep(round * 200) }))\n"
    "  assert(dict:get(key)[1][1] == round and dict:set(key, nil))\n"
    "end";

struct stage {
  shstore_storage *counters;
  shstore_channel *channel;
  shstore_topic *topic;
  shstore_dict *dict;
  atomic_bool over;
};

static void open_stage(struct stage *stage) {
  *stage = (struct stage){.counters = new_counters(2)};
  EXPECT(shstore_channel_new(64, NULL, &stage->channel) == 0);
  /* It keeps all that the threads publish, since ThreadSanitizer would take the reuse of a slot for
   * a race. */
  EXPECT(shstore_topic_new((int64_t)THREADS * WATCHES, NULL, &stage->topic) == 0);
  EXPECT(shstore_dict_new(0, NULL, &stage->dict) == 0);
}

static void close_stage(struct stage *stage) {
  shstore_dict_release(stage->dict);
  shstore_topic_release(stage->topic);
  shstore_channel_release(stage->channel);
  shstore_storage_release(stage->counters);
}

static void exercise_state(lua_State *L, const struct stage *stage, int rounds) {
  shstore_lua_push_storage(L, stage->counters);
  shstore_lua_push_channel(L, stage->channel);
  lua_pushinteger(L, rounds);
  run(L, 3, exercise);
}

static void exercise_new_state(const struct stage *stage, int rounds) {
  lua_State *L = open_state();
  exercise_state(L, stage, rounds);
  lua_close(L);
}

static void watch_in_new_state(const struct stage *stage, int rounds) {
  lua_State *L = open_state();
  shstore_lua_push_topic(L, stage->topic);
  shstore_lua_push_dict(L, stage->dict);
  lua_pushinteger(L, rounds);
  run(L, 3, watching);
  lua_close(L);
}

static void exercise_c(const struct stage *stage) {
  shstore_storage *held = shstore_storage_retain(stage->counters), *row, *locked;
  shstore_weak *weak;
  EXPECT(shstore_storage_row(held, 1, &row) == 0 && shstore_weak_new(row, &weak) == 0);
  EXPECT(shstore_weak_lock(weak, &locked) == 0 && shstore_storage_incref(locked) == 0);
  EXPECT(shstore_storage_decref(row) == 0);
  shstore_storage_release(new_counters(100));
  shstore_weak_release(weak);
  shstore_storage_release(locked);
  shstore_storage_release(row);
  shstore_storage_release(held);
}

static void *play_on_thread(void *stage) {
  watch_in_new_state(stage, WATCHES);
  for (int state = 0; state < 3; state++) {
    exercise_new_state(stage, ROUNDS / 3);
    for (int round = 0; round < ROUNDS; round++)
      exercise_c(stage);
  }
  return NULL;
}

void scene_threads(void) {
  struct stage stage;
  pthread_t threads[THREADS];
  open_stage(&stage);
  for (int i = 0; i < THREADS; i++)
    EXPECT(pthread_create(&threads[i], NULL, play_on_thread, &stage) == 0);
  for (int i = 0; i < THREADS; i++)
    EXPECT(pthread_join(threads[i], NULL) == 0);
  EXPECT(counters_of(stage.counters)[0] == (int64_t)THREADS * ROUNDS);
  close_stage(&stage);
}

struct footprint {
  long descriptors, mappings, allocated;
};

#ifdef _WIN32
/* Wine does not count handles, so each number is tried. */
static struct footprint measure(void) {
  struct footprint footprint = {0};
  DWORD flags;
  for (LONG number = 4; number < 65536; number += 4)
    footprint.descriptors += GetHandleInformation(LongToHandle(number), &flags) != 0;
  MEMORY_BASIC_INFORMATION region = {0};
  while (VirtualQuery((char *)region.BaseAddress + region.RegionSize, &region, sizeof region) > 0)
    footprint.mappings += region.State != MEM_FREE && region.BaseAddress == region.AllocationBase;
  for (_HEAPINFO block = {0}; _heapwalk(&block) == _HEAPOK;)
    footprint.allocated += block._useflag == _USEDENTRY ? (long)block._size : 0;
  return footprint;
}
#else
static struct footprint measure(void) {
  struct footprint footprint = {.allocated = (long)mallinfo2().uordblks};
  DIR *descriptors = opendir("/proc/self/fd");
  FILE *mappings = fopen("/proc/self/maps", "re");
  EXPECT(descriptors != NULL && mappings != NULL);
  while (readdir(descriptors) != NULL)
    footprint.descriptors++;
  for (int c; (c = getc(mappings)) != EOF;)
    footprint.mappings += c == '\n';
  EXPECT(closedir(descriptors) == 0 && fclose(mappings) == 0);
  return footprint;
}
#endif

void scene_reopening(void) {
  enum { WARM_UP = 20, STATES = 1000 };
  struct stage stage;
  struct footprint before = {0};
  open_stage(&stage);
  for (int state = 0; state < WARM_UP + STATES; state++) {
    if (state == WARM_UP)
      before = measure();
    exercise_new_state(&stage, 2);
    if (state % 100 == 0)
      EXPECT(puts("working") >= 0 && fflush(stdout) == 0);
  }
  struct footprint after = measure();
  printf("%ld descriptors, %ld mappings, %ld bytes\n", after.descriptors - before.descriptors,
         after.mappings - before.mappings, after.allocated - before.allocated);
  close_stage(&stage);
}

#ifndef _WIN32
static atomic_int alarms;

static void count_alarm(int signal) {
  (void)signal;
  alarms++;
}

static void set_alarm(long microseconds) {
  struct itimerval timer = {{0, microseconds}, {0, microseconds}};
  EXPECT(setitimer(ITIMER_REAL, &timer, NULL) == 0);
}

static double now(void) {
  struct timespec time;
  EXPECT(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* No wait may fail with EINTR, end early, or start its timeout afresh at each signal. */
static void wait_through_alarms(lua_State *L, const struct stage *stage) {
  shstore_message *message;
  shstore_storage *storage;
  double start = now();
  EXPECT(shstore_channel_receive(stage->channel, 0.05, &message) == -ETIMEDOUT);
  EXPECT(shstore_storage_open("never-made", 0.05, &storage) == -ETIMEDOUT);
  shstore_lua_push_channel(L, stage->channel);
  run(L, 1,
      "local shstore, channel = require 'shstore', ...\n"
      "local function times_out(_, _, code) assert(code == 'ETIMEDOUT', code) end\n"
      "times_out(channel:receive(0.05))\n"
      "times_out(shstore.new('int32', 1):wait(1, 0, 0.05))\n"
      "times_out(shstore.open('never-made', { timeout = 0.05 }))\n"
      "local mutex = shstore.mutex()\n"
      "mutex:with(function() times_out(shstore.condition():wait(mutex, 0.05)) end)");
  EXPECT(now() - start >= 0.3);
}

void scene_alarms(void) {
  struct sigaction action = {.sa_handler = count_alarm}; /* no SA_RESTART */
  EXPECT(sigaction(SIGALRM, &action, NULL) == 0);
  set_alarm(100);
  struct stage stage;
  open_stage(&stage);
  lua_State *L = open_state();
  exercise_state(L, &stage, ROUNDS);
  wait_through_alarms(L, &stage);
  run(L, 0,
      "local shstore = require 'shstore'\n"
      "local large = shstore.new('uint8', 64e6):fill(1)\n"
      "for _, method in ipairs { 'fd', 'name' } do large:share(method) large = large:clone() end\n"
      "local path = os.tmpname()\n"
      "assert(assert(large:save(path)) and assert(shstore.load(path))[64e6] == 1)\n"
      "os.remove(path)\n"
      "local pool = shstore.pool { workers = 2 }\n"
      "for i = 1, 200 do assert(pool:call(function(s) return s[i] + i end, large) == i + 1) end\n"
      "pool:close()");
  lua_close(L);
  close_stage(&stage);
  set_alarm(0);
  EXPECT(alarms > 100);
  EXPECT(sigaction(SIGALRM, NULL, &action) == 0 && action.sa_handler == count_alarm);
}

static void *keep_busy(void *argument) {
  struct stage *stage = argument;
  while (!stage->over)
    exercise_c(stage);
  return NULL;
}

static shstore_topic *watch_topic(const struct stage *stage) {
  char handle[SHSTORE_HANDLE_SIZE];
  shstore_topic *reader;
  int fd;
  EXPECT(shstore_topic_share(stage->topic, NULL, handle, sizeof handle) >= 0);
  EXPECT(shstore_topic_open(handle, 0, &reader) == 0 && shstore_topic_fd(reader, &fd) == 0);
  return reader;
}

/* It runs no Lua. LuaJIT takes a lock of libgcc's, which a fork would leave locked in the child. */
static void *keep_watching(void *argument) {
  enum { ROUNDS_A_WATCH = 10 };
  struct stage *stage = argument;
  shstore_topic *reader = watch_topic(stage);
  for (int64_t round = 1; !stage->over; round++) {
    shstore_message *message;
    EXPECT(shstore_topic_publish_bytes(reader, "", 0, NULL) == 0);
    while (shstore_topic_receive(reader, 0, &message) == 0)
      shstore_message_release(message);
    if (round % ROUNDS_A_WATCH == 0) {
      shstore_topic_release(reader);
      reader = watch_topic(stage);
    }
  }
  shstore_topic_release(reader);
  return NULL;
}

static void await(shstore_channel *channel) {
  shstore_message *message;
  EXPECT(shstore_channel_receive(channel, SHSTORE_FOREVER, &message) == 0);
  shstore_message_release(message);
}

/* The parent lets go of a storage and reuses what it can, while the child still has it. The child
 * then leaves in one of three ways, none of which may take the parent's references with it. */
static void fork_once(lua_State *L, const struct stage *stage, shstore_channel *go, int turn) {
  run(L, 0, "inherited = require('shstore').new('int64', 5000):fill(7)");
  pid_t child = fork();
  EXPECT(child >= 0);
  if (child == 0) {
    await(go);
    run(L, 0, "assert(inherited[5000] == 7)");
    exercise_state(L, stage, 2);
    if (turn % 5 == 0)
      watch_in_new_state(stage, 2);
    if (turn % 3 == 0)
      lua_close(L);
    if (turn % 3 == 1)
      (void)raise(SIGKILL);
    _exit(0);
  }
  run(L, 0, "inherited:release() require('shstore').new('int64', 5000):fill(8):release()");
  EXPECT(shstore_channel_send_bytes(go, "", 0, SHSTORE_FOREVER) == 0);
  int status;
  EXPECT(waitpid(child, &status, 0) == child);
  EXPECT(turn % 3 == 1 ? WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL : status == 0);
  run(L, 0, "require('shstore').stats() assert(kept[1] == 3)");
}

void scene_forking(void) {
  enum { FORKS = 60 };
  struct stage stage, busy;
  shstore_channel *go;
  pthread_t thread, watcher;
  open_stage(&stage);
  open_stage(&busy);
  EXPECT(shstore_channel_new(1, NULL, &go) == 0);
  EXPECT(pthread_create(&thread, NULL, keep_busy, &busy) == 0);
  EXPECT(pthread_create(&watcher, NULL, keep_watching, &busy) == 0);
  lua_State *L = open_state();
  run(L, 0, "kept = require('shstore').from('int8', { 3 })");
  for (int turn = 0; turn < FORKS; turn++)
    fork_once(L, &stage, go, turn);
  busy.over = true;
  EXPECT(pthread_join(thread, NULL) == 0 && pthread_join(watcher, NULL) == 0);
  EXPECT(counters_of(stage.counters)[0] == 2L * FORKS);
  lua_close(L);
  shstore_channel_release(go);
  close_stage(&busy);
  close_stage(&stage);
}
#endif
