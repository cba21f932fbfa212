/* The envelope of an encoded message: what can be done with one without Lua. A message is a header,
 * a body of values, and a table of the memories and storages that the body refers to by index. */
#ifndef SHS_CORE_MESSAGE_H
#define SHS_CORE_MESSAGE_H

#include "core/message/wire.h"
#include "core/storage.h"

/* Drops the holds of a message that will not be decoded; -EBADMSG if it is not one. */
int shs_message_discard(const void *message, size_t length);
/* Hands its holds to another keeper. Both cost a few instructions for a message that has none. */
int shs_message_transfer(const void *message, size_t length, const struct shs_custody *custody);

/* Reading */

struct shs_message {
  struct shs_reader body;
  struct shs_reader table;
  /* The first entry of the table whose storages have not been made. */
  const uint8_t *next_entry;
  size_t storage_count;
  /* If set before it is opened, the memories that it refers to get this `loan`. */
  uint64_t loan;
};

/* Checks the header and the whole table, and opens nothing. A version that is not ours gives
 * -EPROTONOSUPPORT. */
int shs_message_parse(const void *bytes, size_t length, struct shs_message *message);

/* Whether decoding it would open memory from outside the message. */
bool shs_message_has_references(const struct shs_message *message);

/* Makes the storages that have not been made, by index in a list that starts released. That uses
 * up their holds, unless `keeps_holds`. After a failure, another call goes on from there. */
int shs_message_open(struct shs_message *message, bool keeps_holds,
                     const struct shs_descriptors *descriptors, struct shs_storage *storages);

/* Whether all that it carries is one storage on a heap, which is quick to open. */
bool shs_message_is_one_block(const struct shs_message *message);

/* These drop the holds of whole entries of a table, or hand them to another keeper. */
void shs_message_discard_entries(struct shs_reader table);
void shs_message_transfer_entries(struct shs_reader table, const struct shs_custody *custody);

/* Sets the message for bytes that make no sense, and gives -EBADMSG. */
int shs_message_damaged(const char *how);

/* Writing */

/* A finished message. It owns its holds until a queue takes them over or it is aborted. It borrows
 * its bytes and its list. */
struct shs_outgoing {
  const void *bytes;
  size_t length;
  /* The memories that it refers to, each once. */
  struct shs_memory *const *memories;
  size_t memory_count;
};

/* For one that never left this process: drops its holds, and lets its memories move again. */
void shs_outgoing_abort(const struct shs_outgoing *message);

/* A storage, and the index by which the body knows it. */
struct shs_attachment {
  const struct shs_storage *storage;
  size_t index;
  bool must_copy; /* even if its memory is shared */
};

/* Empties `message` and starts its header. The caller then appends the body. */
static inline void shs_message_begin(struct shs_buffer *message) {
  static const struct shs_message_header header = {SHS_MESSAGE_MAGIC, SHS_MESSAGE_VERSION, 0};
  shs_buffer_clear(message);
  shs_buffer_put(message, &header, sizeof header);
}

/* Ends the body and appends the table. Shared memory goes by reference, in `custody`; with none,
 * everything is copied. `memories` is where `outgoing` keeps its list. A failure takes no hold. */
int shs_message_finish(struct shs_buffer *message, struct shs_attachment *attachments, size_t count,
                       const struct shs_custody *custody, struct shs_buffer *memories,
                       struct shs_outgoing *outgoing);

/* Whether a copy of this content would mean anything: that of a lock or a queue would not. */
static inline bool shs_content_can_be_copied(enum shs_content content) {
  return content == SHS_ARRAY || content == SHS_STRINGS;
}

#endif
