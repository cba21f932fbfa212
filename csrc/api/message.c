#include "api/message.h"

#include "os/system.h"

int shs_api_encode_bundle(struct shs_api_encoded *encoded, const void *bytes, size_t length,
                          const shstore_object *const objects[], size_t count) {
  static const struct shs_custody custody = {.keeper = SHS_KEEPER_PROCESS};
  *encoded = (struct shs_api_encoded){0};
  if ((length > 0 && SHS_REQUIRE(bytes) < 0) || (count > 0 && SHS_REQUIRE(objects) < 0))
    return -EINVAL;
  for (size_t i = 0; i < count; i++)
    if (objects[i] == NULL)
      return shs_fail(EINVAL, "objects[%zu] is NULL", i);
  /* Each object starts with its value. */
  return shs_bundle_write(&encoded->bytes, bytes == NULL && count == 0 ? "" : bytes, length,
                          (const struct shs_storage *const *)objects, count, &custody,
                          &encoded->memories, &encoded->message);
}

void shs_api_encoded_free(struct shs_api_encoded *encoded) {
  shs_buffer_free(&encoded->bytes);
  shs_buffer_free(&encoded->memories);
}

int shs_api_begin_message(shstore_message **message) {
  if (SHS_REQUIRE(message) < 0)
    return -EINVAL;
  shstore_message *empty = *message = shs_os_alloc(sizeof *empty);
  if (empty == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot allocate a message");
  empty->receipt = NULL;
  shs_incoming_init(&empty->copy, NULL, 0);
  empty->number = 0;
  empty->bytes = "";
  empty->length = empty->object_count = 0;
  empty->parts = (struct shs_buffer){0};
  empty->only_object = NULL;
  empty->objects = &empty->only_object;
  return 0;
}

int shs_api_end_message(int status, shstore_message **message) {
  if (status < 0 && message != NULL) {
    shstore_message_release(*message);
    *message = NULL;
  }
  return status;
}

int shs_api_take_objects(shstore_message *message, size_t count, struct shs_bundle *bundle) {
  const struct shs_incoming *incoming = shs_api_incoming(message);
  if (count > 1)
    message->objects = shs_os_alloc_zeroed(count, sizeof(shstore_storage *));
  if (message->objects == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot list the storages of a message");
  message->object_count = count;
  for (size_t i = 0; i < count; i++) {
    int status = shs_api_begin(&message->objects[i]);
    if (status < 0)
      return status;
    message->objects[i]->value =
        bundle != NULL ? *shs_bundle_next(incoming, bundle) : incoming->storages[i];
    shs_memory_retain(message->objects[i]->value.memory);
  }
  return 0;
}

int shs_api_unpack(shstore_message *message) {
  struct shs_bundle bundle;
  int status = shs_bundle_read(shs_api_incoming(message), &bundle);
  message->bytes = bundle.bytes;
  message->length = bundle.length;
  return status < 0 ? status : shs_api_take_objects(message, bundle.storage_count, &bundle);
}

uint64_t shstore_message_number(const shstore_message *message) {
  return message->number;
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

shstore_topic *shstore_message_topic(const shstore_message *message, size_t index) {
  return (shstore_topic *)object_at(message, index, SHS_TOPIC);
}

shstore_dict *shstore_message_dict(const shstore_message *message, size_t index) {
  return (shstore_dict *)object_at(message, index, SHS_DICT);
}

shstore_mutex *shstore_message_mutex(const shstore_message *message, size_t index) {
  return (shstore_mutex *)object_at(message, index, SHS_MUTEX);
}

const shstore_object *shstore_storage_object(const shstore_storage *storage) {
  return (const shstore_object *)storage;
}

void shstore_message_release(shstore_message *message) {
  if (message == NULL)
    return;
  for (size_t i = 0; i < message->object_count; i++)
    shstore_storage_release(message->objects[i]);
  if (message->objects != &message->only_object)
    shs_os_free(message->objects);
  if (message->receipt != NULL)
    shs_channel_commit(message->receipt);
  shs_incoming_commit(&message->copy);
  shs_buffer_free(&message->parts);
  shs_os_free(message);
}
