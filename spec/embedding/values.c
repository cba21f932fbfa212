#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host.h"

static int sum(lua_State *L) {
  const shstore_storage *storage = shstore_lua_check_storage(L, 1);
  int64_t total = 0;
  for (int64_t i = 0; i < shstore_storage_count(storage); i++)
    total += counters_of(storage)[i];
  lua_pushnumber(L, (lua_Number)total);
  return 1;
}

static void check_dict(lua_State *L) {
  shstore_dict *dict;
  char value[8];
  size_t length;
  double sum;
  lua_settop(L, 0);
  EXPECT(shstore_dict_new(0, NULL, &dict) == 0);
  EXPECT(shstore_dict_set(dict, "from", 4, "C", 1, SHSTORE_FOREVER) == 0);
  shstore_lua_push_dict(L, dict);
  shstore_dict_release(dict);
  run(L, 1, "local dict = ...; return dict:set('from', dict:get 'from' .. '+Lua'), dict:incr 'n'");
  dict = shstore_lua_check_dict(L, 1);
  EXPECT(shstore_lua_test_dict(L, 1) == dict && shstore_lua_test_dict(L, 2) == NULL);
  EXPECT(shstore_dict_get(dict, "from", 4, value, sizeof value, &length) == 0);
  EXPECT(length == 5 && memcmp(value, "C+Lua", 5) == 0);
  EXPECT(shstore_dict_incr(dict, "n", 1, 2, SHSTORE_FOREVER, &sum) == 0 && sum == 3);
}

void scene_values(void) {
  lua_State *L = open_state();
  shstore_storage *counters = new_counters(3);
  shstore_channel *channel;
  EXPECT(shstore_channel_new(1, NULL, &channel) == 0);
  lua_register(L, "sum", sum);
  shstore_lua_push_storage(L, counters);
  shstore_lua_push_channel(L, channel);
  EXPECT(lua_gettop(L) == 2);
  run(L, 2,
      "local counters, channel = ...\n"
      "assert(sum(counters:fill(5):slice(2)) == 10)\n"
      "assert(channel:send 'hello')\n"
      "local function refused(value)\n"
      "  return select(2, pcall(function() sum(value) end))\n"
      "end\n"
      "assert(refused {} == 'script:5: argument 1 must be a storage, got a table')\n"
      "assert(refused(channel):find 'got a channel')\n"
      "assert(refused(counters:slice():release()):find 'released')\n"
      "local _, problem = pcall(function() counters:row(4) end)\n"
      "assert(problem:find '^script:10: row index', problem)\n"
      "return channel, counters:release()");
  EXPECT(counters_of(counters)[0] == 5);
  EXPECT(shstore_channel_length(shstore_lua_check_channel(L, 1)) == 1);
  EXPECT(shstore_lua_test_storage(L, 1) == NULL && shstore_lua_test_storage(L, 2) == NULL);
  EXPECT(shstore_lua_test_channel(L, 3) == NULL);
  check_dict(L);
  lua_close(L);
  shstore_channel_release(channel);
  shstore_storage_release(counters);
}

void scene_outliving(void) {
  lua_State *L = open_state();
  run(L, 0,
      "local shstore = require 'shstore'\n"
      "kept = shstore.from('int64', { 1, 2, 3 })\n"
      "dropped = shstore.new('int64', 100)\n"
      "return kept:slice(2)");
  shstore_storage *storage = shstore_storage_retain(shstore_lua_check_storage(L, -1));
  lua_close(L);
  EXPECT(usage().live_blocks == 1 && counters_of(storage)[1] == 3);

  L = open_state();
  shstore_lua_push_storage(L, storage);
  shstore_storage_release(storage);
  run(L, 1, "assert(#(...) == 2 and (...)[1] == 2)");
  lua_close(L);
}

enum { FRAME_BYTES = 4 << 20, FRAMES = 200, MOST_FRAMES_HELD = 16 };
static int frames_held;

static void free_frame(void *frame) {
  free(frame);
  frames_held--;
}

void scene_wrapped(void) {
  lua_State *L = open_state();
  for (int i = 0; i < FRAMES; i++) {
    uint8_t *frame = malloc(FRAME_BYTES);
    shstore_storage *storage;
    EXPECT(shstore_storage_wrap(SHSTORE_UINT8, 1, (int64_t[]){FRAME_BYTES}, frame, free_frame,
                                frame, &storage) == 0);
    EXPECT(++frames_held <= MOST_FRAMES_HELD);
    shstore_lua_push_storage(L, storage);
    run(L, 1, "(...):row(2):fill(7)");
    EXPECT(frame[1] == 7);
    shstore_storage_release(storage);
  }
  lua_close(L);
  EXPECT(frames_held == 0);
}

static shstore_message *receive(shstore_channel *channel) {
  shstore_message *message;
  EXPECT(shstore_channel_receive(channel, SHSTORE_FOREVER, &message) == 0);
  return message;
}

static bool has_text(const shstore_message *message, const char *text) {
  size_t length;
  const void *bytes = shstore_message_bytes(message, &length);
  return length == strlen(text) && memcmp(bytes, text, length) == 0;
}

/* Opens no Lua state. The worker is the spec, which reads the handle that this prints. */
void scene_workers(void) {
  shstore_channel *inbox;
  char handle[SHSTORE_HANDLE_SIZE];
  EXPECT(shstore_channel_new(8, NULL, &inbox) == 0);
  EXPECT(shstore_channel_share(inbox, NULL, handle, sizeof handle) == 0);
  EXPECT(puts(handle) >= 0 && fflush(stdout) == 0);

  shstore_message *message = receive(inbox);
  EXPECT(has_text(message, "reply here"));
  shstore_channel *outbox = shstore_channel_retain(shstore_message_channel(message, 0));
  shstore_message_release(message);

  shstore_storage *counters = new_counters(4);
  EXPECT(shstore_channel_send_bytes(outbox, "a\0b", 3, SHSTORE_FOREVER) == 0);
  EXPECT(shstore_channel_send_storage(outbox, counters, SHSTORE_FOREVER) == 0);
  EXPECT(shstore_channel_send(outbox, "again", 5, &counters, 1, SHSTORE_FOREVER) == 0);

  EXPECT(shstore_channel_receive(inbox, SHSTORE_FOREVER, &message) == -ENOMSG);
  message = receive(inbox);
  EXPECT(counters_of(shstore_message_storage(message, 0))[0] == 9 && counters_of(counters)[3] == 6);
  shstore_message_release(message);
  message = receive(inbox);
  size_t length;
  const char *bytes = shstore_message_bytes(message, &length);
  EXPECT(length == 1000000 && bytes[length - 1] == 'x');
  shstore_message_release(message);
  EXPECT(shstore_channel_receive(inbox, SHSTORE_FOREVER, &message) == -EPIPE);
  shstore_storage_release(counters);
  shstore_channel_release(outbox);
  shstore_channel_release(inbox);
  EXPECT(getchar() == '\n'); /* the worker has let go too */
}
