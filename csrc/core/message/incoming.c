#include "core/message/incoming.h"

#include "core/base/error.h"
#include "os/system.h"

int shs_incoming_copy(struct shs_incoming *incoming, const struct shs_outgoing *message) {
  void *bytes = incoming->room;
  if (message->length > sizeof incoming->room)
    bytes = incoming->allocated = shs_os_alloc(message->length);
  if (bytes == NULL)
    return shs_fail(ENOMEM, "out of memory: cannot copy a message of %zu bytes", message->length);
  incoming->bytes = memcpy(bytes, message->bytes, message->length);
  incoming->length = message->length;
  return 0;
}

int shs_incoming_parse(struct shs_incoming *incoming) {
  if (incoming->is_parsed)
    return 0;
  int status = shs_message_parse(incoming->bytes, incoming->length, &incoming->message);
  incoming->is_parsed = status == 0;
  return status;
}

static int no_room_for(size_t count) {
  return shs_fail(ENOMEM, "out of memory: there is no room for a list of %zu storages", count);
}

static int make_room_for_storages(struct shs_incoming *incoming) {
  size_t count = incoming->message.storage_count;
  incoming->only_storage.memory = NULL;
  incoming->storages =
      count == 1 ? &incoming->only_storage : shs_os_alloc_zeroed(count, sizeof *incoming->storages);
  return incoming->storages != NULL ? 0 : no_room_for(count);
}

int shs_incoming_open(struct shs_incoming *incoming) {
  struct shs_message *message = &incoming->message;
  if (message->next_entry == message->table.end)
    return 0;
  int status = incoming->storages == NULL ? make_room_for_storages(incoming) : 0;
  if (status < 0)
    return status;
  return shs_message_open(message, incoming->is_borrowed, incoming->descriptors,
                          incoming->storages);
}

void shs_incoming_take_holds(struct shs_incoming *incoming) {
  const struct shs_message *message = &incoming->message;
  if (shs_incoming_parse(incoming) < 0 || message->storage_count == 0)
    return;
  /* Opening a single heap block also makes its hold this process's, and saves locking it twice. */
  if (!shs_message_is_one_block(message) || shs_incoming_open(incoming) < 0)
    shs_message_transfer_entries(message->table,
                                 &(struct shs_custody){.keeper = SHS_KEEPER_PROCESS});
}

int shs_incoming_forward(struct shs_incoming *incoming, struct shs_buffer *message,
                         struct shs_buffer *memories, struct shs_outgoing *outgoing) {
  int status = shs_incoming_parse(incoming);
  if (status < 0 || (status = shs_incoming_open(incoming)) < 0)
    return status;
  size_t count = incoming->message.storage_count;
  struct shs_attachment *attachments = shs_os_alloc_zeroed(count + 1, sizeof *attachments);
  if (attachments == NULL)
    return no_room_for(count);
  for (size_t i = 0; i < count; i++)
    attachments[i] = (struct shs_attachment){.storage = &incoming->storages[i], .index = i};
  const struct shs_reader *body = &incoming->message.body;
  shs_message_begin(message);
  shs_buffer_put(message, body->at, (size_t)(body->end - body->at));
  status =
      shs_message_finish(message, attachments, count,
                         &(struct shs_custody){.keeper = SHS_KEEPER_PROCESS}, memories, outgoing);
  shs_os_free(attachments);
  return status;
}

void shs_incoming_commit(struct shs_incoming *incoming) {
  const struct shs_message *message = &incoming->message;
  if (!incoming->is_parsed && incoming->length > 0) {
    /* Parsing may set an error message, and the caller may not have reported its own yet. */
    struct shs_saved_error saved;
    shs_error_save(&saved);
    (void)shs_incoming_parse(incoming);
    shs_error_restore(&saved);
  }
  if (incoming->is_parsed) {
    struct shs_reader unused = message->table;
    unused.at = incoming->is_borrowed ? unused.at : message->next_entry;
    if (unused.at < unused.end)
      shs_message_discard_entries(unused);
  }
  shs_incoming_abort(incoming);
}

void shs_incoming_abort(struct shs_incoming *incoming) {
  if (incoming->storages != NULL) {
    for (size_t i = 0; i < incoming->message.storage_count; i++)
      shs_storage_release(&incoming->storages[i]);
    if (incoming->storages != &incoming->only_storage)
      shs_os_free(incoming->storages);
  }
  if (incoming->block != NULL)
    shs_memory_release(incoming->block);
  if (incoming->allocated != NULL)
    shs_os_free(incoming->allocated);
  shs_incoming_init(incoming, NULL, 0);
}
