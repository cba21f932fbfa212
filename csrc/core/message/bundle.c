#include "core/message/bundle.h"

#include "core/error.h"
#include "os/system.h"

static int out_of_memory(size_t storage_count) {
  return shs_fail(ENOMEM, "out of memory: there is no room for a list of %zu storages",
                  storage_count);
}

int shs_bundle_write(struct shs_buffer *message, const void *bytes, size_t length,
                     const struct shs_storage *const storages[], size_t storage_count,
                     const struct shs_custody *custody) {
  shs_message_begin(message);
  if (storage_count == 0) {
    shs_wire_put_string(message, bytes, length);
    return shs_message_finish(message, NULL, 0, custody);
  }
  struct shs_attachment *attachments =
      storage_count < INT32_MAX ? shs_os_alloc_zeroed(storage_count, sizeof *attachments) : NULL;
  if (attachments == NULL)
    return out_of_memory(storage_count);
  struct shs_table_counts counts = {.items = (uint32_t)storage_count + 1};
  if (bytes != NULL || storage_count > 1) {
    shs_buffer_put_byte(message, SHS_TAG_TABLE);
    shs_buffer_put(message, &counts, sizeof counts);
    shs_wire_put_string(message, bytes, bytes != NULL ? length : 0);
  }
  for (size_t i = 0; i < storage_count; i++) {
    attachments[i] = (struct shs_attachment){storages[i], i};
    shs_buffer_put_byte(message, SHS_TAG_STORAGE);
    shs_buffer_put_varint(message, i);
  }
  int status = shs_message_finish(message, attachments, storage_count, custody);
  shs_os_free(attachments);
  return status;
}

/* Takes the next byte if it is `tag`. */
static bool take_tag(struct shs_reader *body, enum shs_tag tag) {
  return body->at < body->end && *body->at == tag && shs_take(body, 1) != NULL;
}

static bool take_string(struct shs_reader *body, struct shs_bundle *bundle) {
  if (take_tag(body, SHS_TAG_STRING)) {
    bundle->bytes = shs_wire_take_text(body, &bundle->length);
    return true;
  }
  if (body->at == body->end || *body->at < SHS_TAG_SHORT_STRING || *body->at >= SHS_TAG_REPEATED)
    return false;
  bundle->length = *shs_take(body, 1) - SHS_TAG_SHORT_STRING;
  bundle->bytes = shs_take(body, bundle->length);
  return true;
}

/* Finds the bytes and counts the storages. `list` is left at the first of those. */
static bool read_body(const struct shs_message *message, struct shs_bundle *bundle,
                      struct shs_reader *list) {
  struct shs_reader body = message->body;
  struct shs_table_counts counts = {.items = 1};
  if (take_tag(&body, SHS_TAG_TABLE))
    shs_get(&body, &counts, sizeof counts);
  bool has_bytes = take_string(&body, bundle);
  *list = body;
  for (; take_tag(&body, SHS_TAG_STORAGE); bundle->storage_count++)
    if (shs_get_varint(&body) >= message->storage_count)
      return false;
  return !body.failed && body.at == body.end && counts.pairs == 0 &&
         counts.items == bundle->storage_count + has_bytes;
}

static struct shs_storage *slot_in(void *storages, size_t index) {
  return (struct shs_storage *)storages + index;
}

static void release_all(struct shs_storage *storages, size_t count) {
  for (size_t i = 0; i < count; i++)
    shs_storage_release(&storages[i]);
}

/* The table has each storage once, while the list may repeat one. So the table's are made first,
 * behind the list in the same allocation. */
static int read_storages(struct shs_message *message, struct shs_reader list,
                         const struct shs_descriptors *descriptors, struct shs_bundle *bundle) {
  size_t listed = bundle->storage_count;
  struct shs_storage *storages =
      shs_os_alloc_zeroed(listed + message->storage_count, sizeof *storages);
  if (storages == NULL)
    return out_of_memory(listed);
  struct shs_storage *distinct = storages + listed;
  int status = shs_message_resolve(message, descriptors, slot_in, distinct);
  for (size_t i = 0; status == 0 && take_tag(&list, SHS_TAG_STORAGE); i++) {
    storages[i] = distinct[shs_get_varint(&list)];
    shs_memory_retain(storages[i].memory);
  }
  release_all(distinct, message->storage_count);
  if (status == 0)
    bundle->storages = storages;
  else
    shs_os_free(storages);
  return status;
}

int shs_bundle_read(const void *message, size_t length, const struct shs_descriptors *descriptors,
                    struct shs_bundle *bundle) {
  static const struct shs_bundle empty = {.bytes = ""};
  *bundle = empty;
  struct shs_message parsed;
  struct shs_reader list;
  int status = shs_message_parse(message, length, &parsed);
  if (status == 0 && !read_body(&parsed, bundle, &list))
    status = shs_fail(ENOMSG, "the message is not a string, a storage, or a list of a string and "
                              "storages, so only Lua can decode it");
  if (status == 0 && parsed.storage_count > 0)
    status = read_storages(&parsed, list, descriptors, bundle);
  if (status < 0)
    *bundle = empty;
  return status;
}

void shs_bundle_release(struct shs_bundle *bundle) {
  release_all(bundle->storages, bundle->storage_count);
  shs_os_free(bundle->storages);
  bundle->storages = NULL;
  bundle->storage_count = 0;
}
