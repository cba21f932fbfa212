#include "ipc/channel.h"

#include <errno.h>

#include "lua/base/interrupt.h"
#include "lua/codec.h"
#include "lua/ipc/content.h"

static struct shs_storage *check_channel(lua_State *L) {
  return shs_lua_check_object(L, 1, SHS_CHANNEL, "self");
}

/* A hook may encode too, and overwrite the message. So after a signal the message is aborted before
 * the hook runs, and encoded again afterwards. */
static int encode_and_send(lua_State *L, struct shs_wait *wait) {
  static const struct shs_encoding encoding = {
      .custody = {.keeper = SHS_KEEPER_PROCESS}, .functions = true, .first_name = "value"};
  const struct shs_storage *channel = lua_touserdata(L, 1);
  const struct shs_outgoing *message = shs_lua_encode(L, 2, 1, &encoding);
  int status = -EINTR;
  /* Encoding runs Lua code, which may have released the channel. */
  if (channel->memory != NULL) {
    do
      status = shs_channel_send(channel, message->bytes, message->length, wait);
    while (status == -EINTR && !shs_lua_has_hook(L));
  }
  if (status < 0)
    shs_outgoing_abort(message);
  return status;
}

static int send_through_signals(lua_State *L, struct shs_wait *wait) {
  int status;
  do {
    shs_lua_run_hook(L);
    check_channel(L);
    status = encode_and_send(L, wait);
  } while (status == -EINTR);
  return status;
}

static int channel_send(lua_State *L) {
  if (lua_isnoneornil(L, 2)) {
    check_channel(L);
    shs_lua_raise(L, "value is nil, which cannot be sent on a channel");
  }
  struct shs_wait wait = {.deadline = shs_lua_check_deadline(L, 3, "timeout")};
  int status = send_through_signals(L, &wait);
  if (status < 0 && shs_lua_collect_for(L, status))
    status = send_through_signals(L, &wait);
  return status < 0 ? shs_lua_fail_or_raise(L, status) : shs_lua_return_self(L);
}

/* A message that is being decoded, and its channel, which a finalizer may release meanwhile. */
struct reading {
  struct shs_receipt *receipt;
  struct shs_memory *channel;
};

/* A cleanup handler. The receipt is still set only if the decoding was interrupted. */
static void end_reading(struct reading *reading) {
  if (reading->receipt != NULL)
    shs_channel_put_back(reading->receipt);
  shs_memory_release(reading->channel);
}

static int read_message(lua_State *L, struct shs_receipt *receipt) {
  const struct shs_storage *channel = lua_touserdata(L, 1);
  struct reading reading
      __attribute__((cleanup(end_reading))) = {receipt, shs_memory_retain(channel->memory)};
  int status = shs_lua_decode_one(L, &receipt->incoming, SHS_DECODE_FUNCTIONS);
  reading.receipt = NULL;
  shs_channel_commit(receipt);
  return status;
}

static int receive_through_signals(lua_State *L, struct shs_receipt **receipt,
                                   struct shs_wait *wait) {
  int status;
  do {
    shs_lua_run_hook(L);
    status = shs_channel_receive(check_channel(L), receipt, wait);
  } while (status == -EINTR);
  return status;
}

static int channel_receive(lua_State *L) {
  struct shs_wait wait = {.deadline = shs_lua_check_deadline(L, 2, "timeout")};
  struct shs_receipt *receipt;
  int status = receive_through_signals(L, &receipt, &wait);
  if (status < 0 && shs_lua_collect_for(L, status))
    status = receive_through_signals(L, &receipt, &wait);
  if (status == 0)
    status = read_message(L, receipt);
  return status < 0 ? shs_lua_fail_or_raise(L, status) : 1;
}

static int channel_close(lua_State *L) {
  shs_channel_close(check_channel(L));
  return shs_lua_return_self(L);
}

static int channel_is_closed(lua_State *L) {
  lua_pushboolean(L, shs_channel_is_closed(check_channel(L)));
  return 1;
}

static int channel_capacity(lua_State *L) {
  lua_pushnumber(L, (lua_Number)shs_channel_capacity(check_channel(L)));
  return 1;
}

static int channel_length(lua_State *L) {
  lua_pushnumber(L, (lua_Number)shs_channel_length(check_channel(L)));
  return 1;
}

static int make_channel(const struct shs_placement *placement, struct shs_storage *channel,
                        void *capacity) {
  return shs_channel_create(placement, *(const int64_t *)capacity, channel);
}

static int channel_new(lua_State *L) {
  int64_t capacity = SHS_CHANNEL_DEFAULT_CAPACITY;
  if (!lua_isnoneornil(L, 1))
    capacity = shs_lua_check_integer(L, 1, "capacity", 1, SHS_CHANNEL_MAX_CAPACITY);
  struct shs_placement placement;
  shs_lua_check_content_placement(L, 2, &placement);
  return shs_lua_make_content(L, &placement, make_channel, &capacity);
}

SHS_LUA_MODULE(channel) {
  static const luaL_Reg methods[] = {
      {"send", channel_send},         {"receive", channel_receive},
      {"close", channel_close},       {"is_closed", channel_is_closed},
      {"capacity", channel_capacity}, {"fd", shs_lua_content_fd},
      {"__len", channel_length},      {NULL, NULL},
  };
  lua_newtable(L);
  shs_lua_define_class(L, SHS_CHANNEL, methods);
  lua_setfield(L, -2, "metatable");
  lua_pushcfunction(L, channel_new);
  lua_setfield(L, -2, "new");
  return 1;
}
