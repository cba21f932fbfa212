/* Channels, for shstore.h. */
#include "api/message.h"

/* A channel starts with its object, so the two pointers are the same. */
static int return_channel(int status, shstore_storage *object, shstore_channel **channel) {
  *channel = (shstore_channel *)object;
  return status;
}

int shstore_channel_new(int64_t capacity, const shstore_options *options,
                        shstore_channel **channel) {
  if (SHS_REQUIRE(channel) < 0)
    return -EINVAL;
  shstore_storage *object;
  struct shs_placement placement;
  int status = shs_api_begin(&object);
  if (status == 0 && (capacity < 1 || capacity > SHS_CHANNEL_MAX_CAPACITY))
    status = shs_fail(EINVAL, "capacity must be 1 to %d", SHS_CHANNEL_MAX_CAPACITY);
  if (status == 0)
    status = shs_api_placement(options, &placement);
  if (status == 0)
    status = shs_channel_create(&placement, capacity, &object->value);
  status = shs_api_end(status, &object);
  return return_channel(status, object, channel);
}

int shstore_channel_open(const char *handle_or_name, double timeout, shstore_channel **channel) {
  if (SHS_REQUIRE(channel) < 0)
    return -EINVAL;
  shstore_storage *object;
  int status = shs_api_open(handle_or_name, timeout, SHS_CHANNEL, &object);
  return return_channel(status, object, channel);
}

int shstore_channel_share(shstore_channel *channel, const shstore_options *options, char *handle,
                          size_t size) {
  if (SHS_REQUIRE(channel) < 0)
    return -EINVAL;
  return shstore_storage_share(&channel->object, options, handle, size);
}

shstore_channel *shstore_channel_retain(shstore_channel *channel) {
  return (shstore_channel *)shstore_storage_retain(&channel->object);
}

void shstore_channel_release(shstore_channel *channel) {
  shstore_storage_release((shstore_storage *)channel);
}

int shs_api_channel_put(shstore_channel *channel, const struct shs_outgoing *message,
                        struct shs_wait *wait) {
  int status;
  do
    status = shs_channel_send(&channel->object.value, message->bytes, message->length, wait);
  while (status == -EINTR);
  if (status < 0)
    shs_outgoing_abort(message);
  return status;
}

int shstore_channel_send_objects(shstore_channel *channel, const void *bytes, size_t length,
                                 const shstore_object *const objects[], size_t count,
                                 double timeout) {
  struct shs_wait wait = {0};
  if (SHS_REQUIRE(channel) < 0 || shs_api_deadline(timeout, &wait.deadline) < 0)
    return -EINVAL;
  struct shs_api_encoded encoded;
  int status = shs_api_encode_bundle(&encoded, bytes, length, objects, count);
  if (status == 0)
    status = shs_api_channel_put(channel, &encoded.message, &wait);
  shs_api_encoded_free(&encoded);
  return status;
}

int shstore_channel_send(shstore_channel *channel, const void *bytes, size_t length,
                         shstore_storage *const storages[], size_t count, double timeout) {
  if (count > 0 && SHS_REQUIRE(storages) < 0)
    return -EINVAL;
  for (size_t i = 0; i < count; i++)
    if (storages[i] == NULL)
      return shs_fail(EINVAL, "storages[%zu] is NULL", i);
  return shstore_channel_send_objects(channel, length > 0 ? bytes : "", length,
                                      (const shstore_object *const *)storages, count, timeout);
}

int shstore_channel_send_bytes(shstore_channel *channel, const void *bytes, size_t length,
                               double timeout) {
  return shstore_channel_send_objects(channel, bytes, length, NULL, 0, timeout);
}

int shstore_channel_send_storage(shstore_channel *channel, const shstore_storage *storage,
                                 double timeout) {
  if (SHS_REQUIRE(storage) < 0)
    return -EINVAL;
  const shstore_object *alone = shstore_storage_object(storage);
  return shstore_channel_send_objects(channel, NULL, 0, &alone, 1, timeout);
}

int shs_api_channel_take(shstore_channel *channel, double timeout, shstore_message **message) {
  struct shs_wait wait = {0};
  int status = shs_api_begin_message(message);
  if (status == 0 && (status = SHS_REQUIRE(channel)) == 0)
    status = shs_api_deadline(timeout, &wait.deadline);
  if (status == 0)
    do
      status = shs_channel_receive(&channel->object.value, &(*message)->receipt, &wait);
    while (status == -EINTR);
  return shs_api_end_message(status, message);
}

int shstore_channel_receive(shstore_channel *channel, double timeout, shstore_message **message) {
  int status = shs_api_channel_take(channel, timeout, message);
  return status < 0 ? status : shs_api_end_message(shs_api_unpack(*message), message);
}

int shstore_channel_fd(shstore_channel *channel, int *fd) {
  if (SHS_REQUIRE(channel) < 0 || SHS_REQUIRE(fd) < 0)
    return -EINVAL;
  return shs_api_descriptor(&channel->object, fd);
}

void shstore_channel_close(shstore_channel *channel) {
  shs_channel_close(&channel->object.value);
}

int64_t shstore_channel_length(const shstore_channel *channel) {
  return shs_channel_length(&channel->object.value);
}

const shstore_object *shstore_channel_object(const shstore_channel *channel) {
  return (const shstore_object *)channel;
}
