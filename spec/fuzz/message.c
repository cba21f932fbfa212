/* Decodes a message, as Lua, as a bundle and as a value for C, with functions not allowed. One
 * that has a reference is only parsed, so that nothing a fuzzed reference names is ever opened. */
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/message/bundle.h"
#include "core/message/value.h"
#include "lua/codec.h"
#include "shstore_lua.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

static lua_State *L;

static void stop(void) {
  lua_close(L);
}

static void start(void) {
  L = luaL_newstate();
  atexit(stop);
  luaL_openlibs(L);
  shstore_lua_preload(L);
  if (luaL_dostring(L,
                    "local shstore = require 'shstore'\n"
                    "shstore.register('fixture.Point', {})\n"
                    "shstore.register('fixture.Celsius', {}, { encode = type, decode = type })")) {
    fprintf(stderr, "%s\n", lua_tostring(L, -1));
    abort();
  }
}

/* Whatever C can read, it can write again. */
static void read_as_value(struct shs_incoming *incoming) {
  struct shs_buffer parts = {0}, body = {0};
  if (shs_value_read(incoming, &parts) == 0 &&
      shs_value_write(&body, (const shstore_value *)parts.bytes,
                      parts.length / sizeof(shstore_value), incoming->message.storage_count) < 0)
    abort();
  shs_buffer_free(&parts);
  shs_buffer_free(&body);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
  if (L == NULL)
    start();
  struct shs_message message;
  if (shs_message_parse(bytes, length, &message) < 0 || shs_message_has_references(&message))
    return 0;

  struct shs_incoming incoming;
  struct shs_bundle bundle;
  shs_incoming_init(&incoming, bytes, length);
  if (shs_bundle_read(&incoming, &bundle) == 0)
    for (size_t i = 0; i < bundle.storage_count; i++)
      if (shs_bundle_next(&incoming, &bundle)->memory == NULL)
        abort();
  read_as_value(&incoming);
  int count = shs_lua_decode(L, &incoming, SHS_DECODE_DATA);
  shs_incoming_commit(&incoming);
  if (lua_gettop(L) != (count < 0 ? 0 : count))
    abort();
  lua_settop(L, 0);
  /* The leak checker cannot see what Lua's garbage refers to. */
  if (message.storage_count > 0)
    lua_gc(L, LUA_GCCOLLECT, 0);
  return 0;
}
