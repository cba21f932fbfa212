#include "ipc/topic.h"

#include "lua/base/interrupt.h"
#include "lua/base/state.h"
#include "lua/codec.h"
#include "lua/ipc/content.h"

static struct shs_storage *check_topic(lua_State *L) {
  return shs_lua_check_object(L, 1, SHS_TOPIC, "self");
}

static int encode_and_publish(lua_State *L, uint64_t *number) {
  static const struct shs_encoding encoding = {.custody = {.keeper = SHS_KEEPER_PROCESS},
                                               .first_name = "value"};
  const struct shs_storage *topic = lua_touserdata(L, 1);
  const struct shs_outgoing *message = shs_lua_encode(L, 2, 1, &encoding);
  /* Encoding runs Lua code, which may have released the topic. */
  int status = topic->memory != NULL
                   ? shs_topic_publish(topic, message->bytes, message->length, number)
                   : -EINTR;
  if (status < 0)
    shs_outgoing_abort(message);
  return status;
}

static int publish_through_signals(lua_State *L, uint64_t *number) {
  int status;
  while (check_topic(L), (status = encode_and_publish(L, number)) == -EINTR)
    shs_lua_run_hook(L);
  return status;
}

static int topic_publish(lua_State *L) {
  if (lua_isnoneornil(L, 2)) {
    check_topic(L);
    shs_lua_raise(L, "value is nil, which cannot be published");
  }
  uint64_t number;
  int status = publish_through_signals(L, &number);
  if (status < 0 && shs_lua_collect_for(L, status))
    status = publish_through_signals(L, &number);
  shs_lua_check(L, status);
  lua_pushnumber(L, (lua_Number)number);
  return 1;
}

/* A message that is being decoded. */
struct reading {
  struct shs_incoming incoming;
  uint64_t number;
  /* The object that is to give it again, if the decoding is interrupted. */
  shstore_storage *owed_to;
};

/* A cleanup handler. A finalizer may have released the object, and then it has no receiver. */
static void end_reading(struct reading *reading) {
  shs_incoming_commit(&reading->incoming);
  if (reading->owed_to != NULL && reading->owed_to->receiver != NULL)
    shs_topic_put_back(reading->owed_to->receiver, reading->number);
}

/* With no `wait`, the newest message. */
static int fetch(lua_State *L, struct reading *reading, struct shs_wait *wait) {
  if (wait == NULL)
    return shs_topic_latest(check_topic(L), &reading->incoming, &reading->number);
  int status;
  do {
    shs_lua_run_hook(L);
    struct shs_receiver *receiver = shs_api_receiver((shstore_storage *)check_topic(L));
    status = receiver != NULL
                 ? shs_topic_receive(receiver, &reading->incoming, &reading->number, wait)
                 : -ENOMEM;
  } while (status == -EINTR);
  reading->owed_to = status == 0 ? lua_touserdata(L, 1) : NULL;
  return status;
}

static bool is_storage_alone(const struct shs_incoming *incoming) {
  const struct shs_reader *body = &incoming->message.body;
  return incoming->message.storage_count == 1 && body->end - body->at == 2 &&
         body->at[0] == SHS_TAG_STORAGE && body->at[1] == 0;
}

/* Making a storage's object takes a third of a receive. So when one is likely, as in a stream of
 * frames, it is made before the wait, while this process would be idle. */
static struct shs_storage *push_spare(lua_State *L, const struct shs_wait *wait) {
  if (wait == NULL || wait->deadline == 0 ||
      !((struct shs_lua_object *)check_topic(L))->gave_storage)
    return NULL;
  return shs_lua_push_object(L);
}

/* `spare`, if there is one, is on top of the stack. */
static int push_value(lua_State *L, struct shs_incoming *incoming, struct shs_storage *spare) {
  struct shs_lua_object *topic = lua_touserdata(L, 1);
  topic->gave_storage = is_storage_alone(incoming);
  if (spare == NULL || !topic->gave_storage)
    return shs_lua_decode_one(L, incoming, SHS_DECODE_DATA);
  *spare = incoming->storages[0];
  shs_memory_retain(spare->memory);
  shs_lua_seal_object(L);
  return 1;
}

static int read_value(lua_State *L, struct shs_wait *wait) {
  struct shs_storage *spare = push_spare(L, wait);
  struct reading reading __attribute__((cleanup(end_reading)));
  shs_incoming_init(&reading.incoming, NULL, 0);
  reading.owed_to = NULL;
  int status = fetch(L, &reading, wait);
  if (status < 0 && shs_lua_collect_for(L, status))
    status = fetch(L, &reading, wait);
  if (status == 0)
    status = push_value(L, &reading.incoming, spare);
  reading.owed_to = NULL;
  if (status < 0)
    return shs_lua_fail_or_raise(L, status);
  lua_pushnumber(L, (lua_Number)reading.number);
  return 2;
}

static int topic_latest(lua_State *L) {
  return read_value(L, NULL);
}

static int topic_receive(lua_State *L) {
  struct shs_wait wait = {.deadline = shs_lua_check_deadline(L, 2, "timeout")};
  return read_value(L, &wait);
}

static int make_topic(const struct shs_placement *placement, struct shs_storage *topic,
                      void *keep) {
  return shs_topic_create(placement, *(const int64_t *)keep, topic);
}

static int topic_new(lua_State *L) {
  static const char *const keys[] = {"keep", "shared", "name", "persist", NULL};
  struct shs_placement placement;
  shs_lua_check_placement(L, 1, keys, &placement);
  int64_t keep = 1;
  if (shs_lua_push_option(L, 1, "keep"))
    keep = shs_lua_check_integer(L, lua_gettop(L), "keep", 1, SHS_TOPIC_MAX_KEEP);
  return shs_lua_make_content(L, &placement, make_topic, &keep);
}

SHS_LUA_MODULE(topic) {
  static const luaL_Reg methods[] = {{"publish", topic_publish},
                                     {"latest", topic_latest},
                                     {"receive", topic_receive},
                                     {"fd", shs_lua_content_fd},
                                     {NULL, NULL}};
  lua_newtable(L);
  shs_lua_define_class(L, SHS_TOPIC, methods);
  lua_setfield(L, -2, "metatable");
  lua_pushcfunction(L, topic_new);
  lua_setfield(L, -2, "new");
  return 1;
}
