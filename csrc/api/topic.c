/* Topics, for shstore.h. */
#include "ipc/topic.h"

#include "api/message.h"

int shstore_topic_new(int64_t keep, const shstore_options *options, shstore_topic **topic) {
  if (SHS_REQUIRE(topic) < 0)
    return -EINVAL;
  shstore_storage *object;
  struct shs_placement placement;
  int status = shs_api_begin(&object);
  if (status == 0)
    status = shs_api_placement(options, &placement);
  if (status == 0)
    status = shs_topic_create(&placement, keep, &object->value);
  status = shs_api_end(status, &object);
  *topic = (shstore_topic *)object;
  return status;
}

int shstore_topic_open(const char *handle_or_name, double timeout, shstore_topic **topic) {
  if (SHS_REQUIRE(topic) < 0)
    return -EINVAL;
  shstore_storage *object;
  int status = shs_api_open(handle_or_name, timeout, SHS_TOPIC, &object);
  *topic = (shstore_topic *)object;
  return status;
}

int shstore_topic_share(shstore_topic *topic, const shstore_options *options, char *handle,
                        size_t size) {
  if (SHS_REQUIRE(topic) < 0)
    return -EINVAL;
  return shstore_storage_share(&topic->object, options, handle, size);
}

shstore_topic *shstore_topic_retain(shstore_topic *topic) {
  return (shstore_topic *)shstore_storage_retain(&topic->object);
}

void shstore_topic_release(shstore_topic *topic) {
  shstore_storage_release((shstore_storage *)topic);
}

const shstore_object *shstore_topic_object(const shstore_topic *topic) {
  return (const shstore_object *)topic;
}

int shs_api_topic_put(shstore_topic *topic, const struct shs_outgoing *message, uint64_t *number) {
  uint64_t published;
  int status;
  do
    status = shs_topic_publish(&topic->object.value, message->bytes, message->length, &published);
  while (status == -EINTR);
  if (status < 0)
    shs_outgoing_abort(message);
  else if (number != NULL)
    *number = published;
  return status;
}

int shstore_topic_publish(shstore_topic *topic, const void *bytes, size_t length,
                          const shstore_object *const objects[], size_t count, uint64_t *number) {
  if (SHS_REQUIRE(topic) < 0)
    return -EINVAL;
  struct shs_api_encoded encoded;
  int status = shs_api_encode_bundle(&encoded, bytes, length, objects, count);
  if (status == 0)
    status = shs_api_topic_put(topic, &encoded.message, number);
  shs_api_encoded_free(&encoded);
  return status;
}

int shstore_topic_publish_bytes(shstore_topic *topic, const void *bytes, size_t length,
                                uint64_t *number) {
  return shstore_topic_publish(topic, bytes, length, NULL, 0, number);
}

int shstore_topic_publish_storage(shstore_topic *topic, const shstore_storage *storage,
                                  uint64_t *number) {
  if (SHS_REQUIRE(storage) < 0)
    return -EINVAL;
  const shstore_object *alone = shstore_storage_object(storage);
  return shstore_topic_publish(topic, NULL, 0, &alone, 1, number);
}

int shs_api_topic_take_latest(shstore_topic *topic, shstore_message **message) {
  int status = shs_api_begin_message(message);
  if (status == 0 && (status = SHS_REQUIRE(topic)) == 0)
    status = shs_topic_latest(&topic->object.value, &(*message)->copy, &(*message)->number);
  return shs_api_end_message(status, message);
}

int shstore_topic_latest(shstore_topic *topic, shstore_message **message) {
  int status = shs_api_topic_take_latest(topic, message);
  return status < 0 ? status : shs_api_end_message(shs_api_unpack(*message), message);
}

static int receive(shstore_topic *topic, double timeout, shstore_message *message) {
  struct shs_wait wait = {0};
  if (SHS_REQUIRE(topic) < 0 || shs_api_deadline(timeout, &wait.deadline) < 0)
    return -EINVAL;
  struct shs_receiver *receiver = shs_api_receiver(&topic->object);
  if (receiver == NULL)
    return -ENOMEM;
  int status;
  do
    status = shs_topic_receive(receiver, &message->copy, &message->number, &wait);
  while (status == -EINTR);
  return status;
}

int shs_api_topic_take(shstore_topic *topic, double timeout, shstore_message **message) {
  int status = shs_api_begin_message(message);
  if (status == 0)
    status = receive(topic, timeout, *message);
  return shs_api_end_message(status, message);
}

int shstore_topic_receive(shstore_topic *topic, double timeout, shstore_message **message) {
  int status = shs_api_topic_take(topic, timeout, message);
  return status < 0 ? status : shs_api_end_message(shs_api_unpack(*message), message);
}

int shstore_topic_fd(shstore_topic *topic, int *fd) {
  if (SHS_REQUIRE(topic) < 0 || SHS_REQUIRE(fd) < 0)
    return -EINVAL;
  return shs_api_descriptor(&topic->object, fd);
}
