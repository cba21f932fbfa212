/* Lua's values in messages, through shstore.h. python/tests has them go to and from Lua. */
#include <errno.h>
#include <math.h>
#include <string.h>

#include "check.h"
#include "ipc/channel.h"
#include "shstore.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define NIL ((shstore_value){.kind = SHSTORE_VALUE_NIL})
#define INTEGER(n) ((shstore_value){SHSTORE_VALUE_INTEGER, {.integer = (n)}})
#define NUMBER(n) ((shstore_value){SHSTORE_VALUE_NUMBER, {.number = (n)}})
#define STRING(s) ((shstore_value){SHSTORE_VALUE_STRING, {.string = {(s), sizeof(s) - 1}}})
#define OBJECT(i) ((shstore_value){SHSTORE_VALUE_OBJECT, {.index = (i)}})
#define TABLE(items, pairs) ((shstore_value){SHSTORE_VALUE_TABLE, {.table = {(items), (pairs)}}})
#define REPEAT(i) ((shstore_value){SHSTORE_VALUE_REPEAT, {.index = (i)}})

static shstore_channel *new_channel(void) {
  shstore_channel *channel;
  CHECK_EQUAL(shstore_channel_new(4, NULL, &channel), 0);
  return channel;
}

static uint64_t live_bytes(void) {
  shstore_usage usage;
  CHECK_EQUAL(shstore_stats(&usage), 0);
  return usage.live_bytes;
}

static void check_parts(const shstore_message *message, const shstore_value sent[], size_t count) {
  size_t received;
  const shstore_value *parts = shstore_message_value(message, &received);
  CHECK_EQUAL(received, count);
  for (size_t i = 0; i < count; i++) {
    CHECK_EQUAL(parts[i].kind, sent[i].kind);
    if (sent[i].kind == SHSTORE_VALUE_STRING) {
      CHECK_EQUAL(parts[i].as.string.length, sent[i].as.string.length);
      CHECK(!memcmp(parts[i].as.string.bytes, sent[i].as.string.bytes, sent[i].as.string.length));
    } else if (sent[i].kind != SHSTORE_VALUE_NIL) {
      CHECK_EQUAL(parts[i].as.integer, sent[i].as.integer);
    }
  }
}

TEST(a_value_comes_back_part_for_part_with_its_objects) {
  shstore_channel *channel = new_channel();
  uint64_t before = live_bytes();
  shstore_storage *storage;
  CHECK_EQUAL(shstore_storage_new(SHSTORE_UINT8, 1, (int64_t[]){4096}, NULL, &storage), 0);
  const shstore_object *objects[] = {shstore_channel_object(channel),
                                     shstore_storage_object(storage)};
  const shstore_value parts[] = {
      TABLE(7, 2),        NIL,
      INTEGER(-7),        INTEGER(INT64_C(1) << 40),
      INTEGER(INT64_MIN), NUMBER(2),
      TABLE(1, 0),        OBJECT(1),
      REPEAT(6),          STRING("self"),
      REPEAT(0),          OBJECT(0),
      STRING("a\0b"),
  };
  CHECK_EQUAL(shstore_channel_send_value(channel, parts, COUNT(parts), objects, 2, 0), 0);
  shstore_message *message;
  CHECK_EQUAL(shstore_channel_receive_value(channel, 0, &message), 0);
  check_parts(message, parts, COUNT(parts));
  CHECK(shstore_message_channel(message, 0) != NULL);
  CHECK(shstore_storage_data(shstore_message_storage(message, 1)) == shstore_storage_data(storage));
  shstore_message_release(message);
  shstore_storage_release(storage);
  CHECK_EQUAL(live_bytes(), before);
  shstore_channel_release(channel);
}

TEST(a_topic_carries_values_and_their_numbers) {
  shstore_topic *topic;
  shstore_message *message;
  uint64_t number;
  CHECK_EQUAL(shstore_topic_new(2, NULL, &topic), 0);
  CHECK_EQUAL(shstore_topic_latest_value(topic, &message), -ENOENT);
  CHECK_EQUAL(shstore_topic_publish_value(topic, &NUMBER(0.5), 1, NULL, 0, NULL), 0);
  CHECK_EQUAL(shstore_topic_publish_value(topic, &STRING("b"), 1, NULL, 0, &number), 0);
  CHECK_EQUAL(number, 2);
  CHECK_EQUAL(shstore_topic_latest_value(topic, &message), 0);
  check_parts(message, &STRING("b"), 1);
  shstore_message_release(message);
  CHECK_EQUAL(shstore_topic_receive_value(topic, 0, &message), 0);
  check_parts(message, &NUMBER(0.5), 1);
  CHECK_EQUAL(shstore_message_number(message), 1);
  shstore_message_release(message);
  CHECK_EQUAL(shstore_topic_receive(topic, 0, &message), 0);
  CHECK(shstore_message_value(message, NULL) == NULL);
  shstore_message_release(message);
  shstore_topic_release(topic);
}

static void check_refused(const shstore_value parts[], size_t count, const char *words) {
  shstore_channel *channel = new_channel();
  CHECK_EQUAL(shstore_channel_send_value(channel, parts, count, NULL, 0, 0), -EINVAL);
  CHECK(strstr(shstore_error_message(), words) != NULL);
  CHECK_EQUAL(shstore_channel_length(channel), 0);
  shstore_channel_release(channel);
}

TEST(parts_that_are_not_one_value_are_refused) {
  check_refused(NULL, 1, "parts is NULL");
  check_refused(&NIL, 0, "needs more");
  check_refused((shstore_value[]){TABLE(0, 1), INTEGER(1)}, 2, "needs more");
  check_refused((shstore_value[]){NIL, NIL}, 2, "ends after 1");
  check_refused((shstore_value[]){TABLE(0, 1), NIL, NIL}, 3, "nil or NaN");
  check_refused((shstore_value[]){TABLE(0, 1), NUMBER(NAN), NIL}, 3, "nil or NaN");
  check_refused((shstore_value[]){TABLE(2, 0), NIL, REPEAT(1)}, 3, "not an earlier table");
  check_refused(&OBJECT(0), 1, "only 0 were given");
  check_refused(&(shstore_value){SHSTORE_VALUE_STRING, {.string = {NULL, 1}}}, 1, "NULL");
  shstore_value deep[201];
  for (size_t i = 0; i < COUNT(deep); i++)
    deep[i] = TABLE(i + 1 < COUNT(deep), 0);
  check_refused(deep, COUNT(deep), "nested more than 200");
}

/* Queues a message with this body, and gives the status of receiving it as a value. */
static int receive_body(const char *body, size_t length) {
  shstore_channel *channel = new_channel();
  uint8_t bytes[64] = {0x93, 'S', 'M', 1, (uint8_t)length};
  memcpy(bytes + 12, body, length);
  /* A channel starts with its storage. */
  CHECK_EQUAL(
      shs_channel_send((struct shs_storage *)channel, bytes, 12 + length, &(struct shs_wait){0}),
      0);
  shstore_message *message;
  int status = shstore_channel_receive_value(channel, 0, &message);
  CHECK_EQUAL(message != NULL, status == 0);
  CHECK_EQUAL(shstore_channel_length(channel), 0);
  shstore_message_release(message);
  shstore_channel_release(channel);
  return status;
}

#define RECEIVE_BODY(body) receive_body(body, sizeof(body) - 1)

TEST(a_message_that_is_damaged_or_needs_lua_is_dropped) {
  CHECK_EQUAL(RECEIVE_BODY("\x08\1\0\0\0\0\0\0\0\x27"), 0);
  CHECK_EQUAL(RECEIVE_BODY("\x08\1\0\0\0\0\0\0\0\x12"), -EPERM);
  CHECK_EQUAL(RECEIVE_BODY("\x0c\1a"), -ENOMSG);
  CHECK_EQUAL(RECEIVE_BODY(""), -EBADMSG);
  CHECK_EQUAL(RECEIVE_BODY("\x27\x27"), -EBADMSG);
  CHECK_EQUAL(RECEIVE_BODY("\x08\xff\xff\xff\xff\xff\xff\xff\xff"), -EBADMSG);
  CHECK_EQUAL(RECEIVE_BODY("\x08\0\0\0\0\1\0\0\0\0\x27"), -EBADMSG);
  CHECK_EQUAL(RECEIVE_BODY("\x07\x05z"), -EBADMSG);
  CHECK_EQUAL(RECEIVE_BODY("\x0a\0"), -EBADMSG);
  CHECK_EQUAL(RECEIVE_BODY("\x0b\x0c"), -EBADMSG);
  CHECK_EQUAL(RECEIVE_BODY("\x1f"), -EBADMSG);
}
