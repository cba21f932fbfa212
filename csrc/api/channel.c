/* Channels and their messages, for shstore.h. */
#include "ipc/channel.h"

#include "api/object.h"
#include "core/message/bundle.h"
#include "os/system.h"

struct shstore_message {
  struct shs_receipt *receipt;
  const void *bytes; /* inside `receipt` */
  size_t length;
  shstore_storage **objects;
  size_t object_count;
};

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

static int enqueue(const shstore_channel *channel, const struct shs_outgoing *message,
                   struct shs_wait *wait) {
  int status;
  do
    status = shs_channel_send(&channel->object.value, message->bytes, message->length, wait);
  while (status == -EINTR);
  if (status < 0)
    shs_outgoing_abort(message);
  return status;
}

static int send_bundle(shstore_channel *channel, const void *bytes, size_t length,
                       const struct shs_storage *const storages[], size_t count, double timeout) {
  static const struct shs_custody custody = {.keeper = SHS_KEEPER_PROCESS};
  struct shs_wait wait = {0};
  if (SHS_REQUIRE(channel) < 0 || shs_api_deadline(timeout, &wait.deadline) < 0)
    return -EINVAL;
  struct shs_buffer written = {0}, memories = {0};
  struct shs_outgoing message;
  int status =
      shs_bundle_write(&written, bytes, length, storages, count, &custody, &memories, &message);
  if (status == 0)
    status = enqueue(channel, &message, &wait);
  shs_buffer_free(&written);
  shs_buffer_free(&memories);
  return status;
}

int shstore_channel_send(shstore_channel *channel, const void *bytes, size_t length,
                         shstore_storage *const storages[], size_t count, double timeout) {
  if ((length > 0 && SHS_REQUIRE(bytes) < 0) || (count > 0 && SHS_REQUIRE(storages) < 0))
    return -EINVAL;
  for (size_t i = 0; i < count; i++)
    if (storages[i] == NULL)
      return shs_fail(EINVAL, "storages[%zu] is NULL", i);
  /* Each storage starts with its value. */
  return send_bundle(channel, length > 0 ? bytes : "", length,
                     (const struct shs_storage *const *)storages, count, timeout);
}

int shstore_channel_send_bytes(shstore_channel *channel, const void *bytes, size_t length,
                               double timeout) {
  return shstore_channel_send(channel, bytes, length, NULL, 0, timeout);
}

int shstore_channel_send_storage(shstore_channel *channel, const shstore_storage *storage,
                                 double timeout) {
  if (SHS_REQUIRE(storage) < 0)
    return -EINVAL;
  const struct shs_storage *alone[] = {&storage->value};
  return send_bundle(channel, NULL, 0, alone, 1, timeout);
}

static int take_objects(shstore_message *message, struct shs_bundle *bundle) {
  if (bundle->storage_count == 0)
    return 0;
  message->objects = shs_os_alloc_zeroed(bundle->storage_count, sizeof(shstore_storage *));
  if (message->objects == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot list the storages of a message");
  message->object_count = bundle->storage_count;
  for (size_t i = 0; i < bundle->storage_count; i++) {
    int status = shs_api_begin(&message->objects[i]);
    if (status < 0)
      return status;
    message->objects[i]->value = *shs_bundle_next(&message->receipt->incoming, bundle);
    shs_memory_retain(message->objects[i]->value.memory);
  }
  return 0;
}

static int unpack(shstore_message *message) {
  struct shs_bundle bundle;
  int status = shs_bundle_read(&message->receipt->incoming, &bundle);
  message->bytes = bundle.bytes;
  message->length = bundle.length;
  return status < 0 ? status : take_objects(message, &bundle);
}

int shstore_channel_receive(shstore_channel *channel, double timeout, shstore_message **message) {
  if (SHS_REQUIRE(message) < 0)
    return -EINVAL;
  *message = NULL;
  struct shs_wait wait = {0};
  if (SHS_REQUIRE(channel) < 0 || shs_api_deadline(timeout, &wait.deadline) < 0)
    return -EINVAL;
  shstore_message *received = shs_os_alloc(sizeof *received);
  if (received == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot allocate a message");
  received->objects = NULL;
  received->object_count = 0;
  int status;
  do
    status = shs_channel_receive(&channel->object.value, &received->receipt, &wait);
  while (status == -EINTR);
  if (status == 0)
    status = unpack(received);
  if (status == 0)
    *message = received;
  else
    shstore_message_release(received);
  return status;
}

void shstore_channel_close(shstore_channel *channel) {
  shs_channel_close(&channel->object.value);
}

int64_t shstore_channel_length(const shstore_channel *channel) {
  return shs_channel_length(&channel->object.value);
}

const void *shstore_message_bytes(const shstore_message *message, size_t *length) {
  if (length != NULL)
    *length = message->length;
  return message->bytes;
}

size_t shstore_message_count(const shstore_message *message) {
  return message->object_count;
}

static shstore_storage *object_at(const shstore_message *message, size_t index,
                                  enum shs_content content) {
  if (index >= message->object_count || message->objects[index]->value.layout.content != content)
    return NULL;
  return message->objects[index];
}

shstore_storage *shstore_message_storage(const shstore_message *message, size_t index) {
  return object_at(message, index, SHS_ARRAY);
}

shstore_channel *shstore_message_channel(const shstore_message *message, size_t index) {
  return (shstore_channel *)object_at(message, index, SHS_CHANNEL);
}

void shstore_message_release(shstore_message *message) {
  if (message == NULL)
    return;
  for (size_t i = 0; i < message->object_count; i++)
    shstore_storage_release(message->objects[i]);
  shs_os_free(message->objects);
  if (message->receipt != NULL)
    shs_channel_commit(message->receipt);
  shs_os_free(message);
}
