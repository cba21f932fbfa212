/* A message that has reached this process. It is the one owner of the message's bytes and holds,
 * until it is committed or aborted. In between it can be read any number of times, so a reader that
 * is interrupted loses nothing. It points into itself, and cannot be moved. */
#ifndef SHS_CORE_MESSAGE_INCOMING_H
#define SHS_CORE_MESSAGE_INCOMING_H

#include "core/message.h"

#define SHS_INCOMING_ROOM 256

struct shs_incoming {
  const void *bytes;
  size_t length;
  /* Where the bytes lie, if not in `room` or with the caller. */
  struct shs_memory *block;
  void *allocated;
  /* Those that came with the message, which stay the caller's; or NULL. */
  const struct shs_descriptors *descriptors;
  /* The bytes may be read again after an abort, so only a commit may use up their holds. */
  bool is_borrowed;
  /* A reader has begun, and has not got to the end. */
  bool is_half_read;

  bool is_parsed;
  struct shs_message message;
  /* By index, once opened. */
  struct shs_storage *storages, only_storage;
  uint8_t room[SHS_INCOMING_ROOM];
};

static inline void shs_incoming_init(struct shs_incoming *incoming, const void *bytes,
                                     size_t length) {
  incoming->bytes = bytes;
  incoming->length = length;
  incoming->block = NULL;
  incoming->allocated = NULL;
  incoming->descriptors = NULL;
  incoming->is_borrowed = incoming->is_half_read = incoming->is_parsed = false;
  incoming->storages = NULL;
}

/* Fills an empty one with a copy of a message that is not to leave this process. */
int shs_incoming_copy(struct shs_incoming *incoming, const struct shs_outgoing *message);

/* Sets `message`, as shs_message_parse does. Repeatable. */
int shs_incoming_parse(struct shs_incoming *incoming);
/* Makes the storages of a parsed message. After a failure, another call goes on from there. */
int shs_incoming_open(struct shs_incoming *incoming);
/* Makes its holds this process's, for a message that has just left a queue. */
void shs_incoming_take_holds(struct shs_incoming *incoming);
/* Writes the message again, with new holds for SHS_KEEPER_PROCESS. The other arguments are those of
 * shs_message_finish. */
int shs_incoming_forward(struct shs_incoming *incoming, struct shs_buffer *message,
                         struct shs_buffer *memories, struct shs_outgoing *outgoing);

/* Each of these two lets go of the bytes and storages, and leaves an empty message. */

/* For a message that has been delivered, or never will be: drops the holds that are left. */
void shs_incoming_commit(struct shs_incoming *incoming);
/* For one whose holds somebody else still owns: leaves them. */
void shs_incoming_abort(struct shs_incoming *incoming);

#endif
