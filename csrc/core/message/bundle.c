#include "core/message/bundle.h"

#include "core/base/error.h"
#include "os/system.h"

int shs_bundle_write(struct shs_buffer *message, const void *bytes, size_t length,
                     const struct shs_storage *const storages[], size_t storage_count,
                     const struct shs_custody *custody, struct shs_buffer *memories,
                     struct shs_outgoing *outgoing) {
  shs_message_begin(message);
  if (storage_count == 0) {
    shs_wire_put_string(message, bytes, length);
    return shs_message_finish(message, NULL, 0, custody, memories, outgoing);
  }
  struct shs_attachment *attachments =
      storage_count < INT32_MAX ? shs_os_alloc_zeroed(storage_count, sizeof *attachments) : NULL;
  if (attachments == NULL)
    return shs_fail(ENOMEM, "out of memory: there is no room for a list of %zu storages",
                    storage_count);
  struct shs_table_counts counts = {.items = (uint32_t)storage_count + 1};
  if (bytes != NULL || storage_count > 1) {
    shs_buffer_put_byte(message, SHS_TAG_TABLE);
    shs_buffer_put(message, &counts, sizeof counts);
    shs_wire_put_string(message, bytes, bytes != NULL ? length : 0);
  }
  for (size_t i = 0; i < storage_count; i++) {
    attachments[i] = (struct shs_attachment){.storage = storages[i], .index = i};
    shs_buffer_put_byte(message, SHS_TAG_STORAGE);
    shs_buffer_put_varint(message, i);
  }
  int status = shs_message_finish(message, attachments, storage_count, custody, memories, outgoing);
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

/* Finds the bytes and counts the storages. */
static bool read_body(const struct shs_message *message, struct shs_bundle *bundle) {
  struct shs_reader body = message->body;
  struct shs_table_counts counts = {.items = 1};
  if (take_tag(&body, SHS_TAG_TABLE))
    shs_get(&body, &counts, sizeof counts);
  bool has_bytes = take_string(&body, bundle);
  bundle->list = body;
  for (; take_tag(&body, SHS_TAG_STORAGE); bundle->storage_count++)
    if (shs_get_varint(&body) >= message->storage_count)
      return false;
  return !body.failed && body.at == body.end && counts.pairs == 0 &&
         counts.items == bundle->storage_count + has_bytes;
}

int shs_bundle_read(struct shs_incoming *incoming, struct shs_bundle *bundle) {
  *bundle = (struct shs_bundle){.bytes = ""};
  int status = shs_incoming_parse(incoming);
  if (status == 0 && !read_body(&incoming->message, bundle))
    status = shs_fail(ENOMSG, "the message is not a string, a storage, or a list of a string and "
                              "storages, so only Lua can decode it");
  return status < 0 ? status : shs_incoming_open(incoming);
}

const struct shs_storage *shs_bundle_next(const struct shs_incoming *incoming,
                                          struct shs_bundle *bundle) {
  (void)take_tag(&bundle->list, SHS_TAG_STORAGE);
  return &incoming->storages[shs_get_varint(&bundle->list)];
}
