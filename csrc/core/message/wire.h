/* The numbers of the message format, which docs/formats/messages.md describes. Stored messages
 * depend on every one of them. */
#ifndef SHS_CORE_MESSAGE_WIRE_H
#define SHS_CORE_MESSAGE_WIRE_H

#include "core/base/buffer.h"

#define SHS_MESSAGE_MAGIC "\x93SM"
#define SHS_MESSAGE_VERSION 1

struct __attribute__((packed)) shs_message_header {
  char magic[3];
  uint8_t version;
  uint64_t body_length;
};

/* How a memory travels. */
enum shs_carriage { SHS_BY_REFERENCE, SHS_COPY_OF_PRIVATE, SHS_COPY_OF_SHARED };

/* Each value of a body starts with one of these. */
enum shs_tag {
  SHS_TAG_NIL,
  SHS_TAG_FALSE,
  SHS_TAG_TRUE,
  SHS_TAG_INT32,
  SHS_TAG_DOUBLE,
  SHS_TAG_INT64,
  SHS_TAG_UINT64,
  SHS_TAG_STRING,
  SHS_TAG_TABLE,
  SHS_TAG_TABLE_WITH_METATABLE,
  SHS_TAG_STORAGE,
  SHS_TAG_REPEAT,
  SHS_TAG_REGISTERED,
  SHS_TAG_REGISTERED_OBJECT,
  SHS_TAG_MODULE,
  SHS_TAG_MODULE_MEMBER,
  SHS_TAG_EXTENSION_OBJECT,
  SHS_TAG_FUNCTION,
  SHS_TAG_REUSABLE_FUNCTION,
  /* These two, or a repeat, stand before each upvalue of a function. */
  SHS_TAG_CONSTANT,
  SHS_TAG_VARIABLE,
  /* Only in a job, which is never stored, and only first: the index of a storage that has another
   * message in it. It is no value. See lua/codec/prefix.h. */
  SHS_TAG_PREFIX = 0x1f,
  /* Plus a whole number below SHS_SMALL_INTEGERS. */
  SHS_TAG_SMALL_INTEGER = 0x20,
  /* Plus a length below SHS_SHORT_STRINGS. */
  SHS_TAG_SHORT_STRING = 0x40,
  /* Added to the tag of whatever a later SHS_TAG_REPEAT refers to, so that a reader need remember
   * nothing else. */
  SHS_TAG_REPEATED = 0x80,
};

#define SHS_SMALL_INTEGERS 0x20
#define SHS_SHORT_STRINGS 0x40
#define SHS_MAX_NESTING 200

/* What follows the tag of a table: so many values for the keys from 1, then so many pairs. */
struct shs_table_counts {
  uint32_t items, pairs;
};

static inline void shs_wire_put_text(struct shs_buffer *message, const void *text, size_t length) {
  shs_buffer_put_varint(message, length);
  shs_buffer_put(message, text, length);
}

static inline void shs_wire_put_string(struct shs_buffer *message, const void *string,
                                       size_t length) {
  if (length < SHS_SHORT_STRINGS) {
    shs_buffer_put_byte(message, (uint8_t)(SHS_TAG_SHORT_STRING + length));
    shs_buffer_put(message, string, length);
  } else {
    shs_buffer_put_byte(message, SHS_TAG_STRING);
    shs_wire_put_text(message, string, length);
  }
}

/* The bytes that a varint counts, or NULL. */
static inline const char *shs_wire_take_text(struct shs_reader *reader, size_t *length) {
  *length = shs_get_varint(reader);
  return reader->failed ? NULL : (const char *)shs_take(reader, *length);
}

#endif
