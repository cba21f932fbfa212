/* Sending and receiving any plain Lua value, for shstore.h. */
#include "core/message/value.h"

#include "api/message.h"
#include "os/system.h"

/* As shs_api_encode_bundle, for a value. */
static int encode_value(struct shs_api_encoded *encoded, const shstore_value parts[], size_t count,
                        const shstore_object *const objects[], size_t object_count) {
  static const struct shs_custody custody = {.keeper = SHS_KEEPER_PROCESS};
  if (SHS_REQUIRE(parts) < 0 || (object_count > 0 && SHS_REQUIRE(objects) < 0))
    return -EINVAL;
  struct shs_buffer attachments = {0};
  int status = 0;
  for (size_t i = 0; i < object_count && status == 0; i++) {
    /* Each object starts with its value. */
    struct shs_attachment attachment = {(const struct shs_storage *)objects[i], i, false};
    shs_buffer_put(&attachments, &attachment, sizeof attachment);
    if (objects[i] == NULL)
      status = shs_fail(EINVAL, "objects[%zu] is NULL", i);
    else if (attachments.failed)
      status = shs_fail(ENOMEM, "out of memory: cannot list %zu objects", object_count);
  }
  shs_message_begin(&encoded->bytes);
  if (status == 0)
    status = shs_value_write(&encoded->bytes, parts, count, object_count);
  if (status == 0)
    status = shs_message_finish(&encoded->bytes, (struct shs_attachment *)attachments.bytes,
                                object_count, &custody, &encoded->memories, &encoded->message);
  shs_buffer_free(&attachments);
  return status;
}

int shstore_channel_send_value(shstore_channel *channel, const shstore_value parts[], size_t count,
                               const shstore_object *const objects[], size_t object_count,
                               double timeout) {
  struct shs_wait wait = {0};
  if (SHS_REQUIRE(channel) < 0 || shs_api_deadline(timeout, &wait.deadline) < 0)
    return -EINVAL;
  /* Room comes first, so that a host that waits in slices does not copy the value in each. */
  int status;
  do
    status = shs_channel_await_room(&channel->object.value, &wait);
  while (status == -EINTR);
  struct shs_api_encoded encoded = {0};
  if (status == 0)
    status = encode_value(&encoded, parts, count, objects, object_count);
  if (status == 0)
    status = shs_api_channel_put(channel, &encoded.message, &wait);
  shs_api_encoded_free(&encoded);
  return status;
}

int shstore_topic_publish_value(shstore_topic *topic, const shstore_value parts[], size_t count,
                                const shstore_object *const objects[], size_t object_count,
                                uint64_t *number) {
  if (SHS_REQUIRE(topic) < 0)
    return -EINVAL;
  struct shs_api_encoded encoded = {0};
  int status = encode_value(&encoded, parts, count, objects, object_count);
  if (status == 0)
    status = shs_api_topic_put(topic, &encoded.message, number);
  shs_api_encoded_free(&encoded);
  return status;
}

/* Finishes a receive that has come to `status`. */
static int unpack(int status, shstore_message **message) {
  if (status < 0)
    return status;
  struct shs_incoming *incoming = shs_api_incoming(*message);
  status = shs_value_read(incoming, &(*message)->parts);
  if (status == 0)
    status = shs_api_take_objects(*message, incoming->message.storage_count, NULL);
  return shs_api_end_message(status, message);
}

int shstore_channel_receive_value(shstore_channel *channel, double timeout,
                                  shstore_message **message) {
  return unpack(shs_api_channel_take(channel, timeout, message), message);
}

int shstore_topic_receive_value(shstore_topic *topic, double timeout, shstore_message **message) {
  return unpack(shs_api_topic_take(topic, timeout, message), message);
}

int shstore_topic_latest_value(shstore_topic *topic, shstore_message **message) {
  return unpack(shs_api_topic_take_latest(topic, message), message);
}

const shstore_value *shstore_message_value(const shstore_message *message, size_t *count) {
  if (count != NULL)
    *count = message->parts.length / sizeof(shstore_value);
  return (const shstore_value *)message->parts.bytes;
}
