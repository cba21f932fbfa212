/* Bytes that grow. Running out of memory sets `failed`, so a writer checks once, at the end. */
#ifndef SHS_CORE_BASE_BUFFER_H
#define SHS_CORE_BASE_BUFFER_H

#include "core/base/bytes.h"

#define SHS_MAX_VARINT 10

/* All zeros is an empty one. */
struct shs_buffer {
  uint8_t *bytes;
  size_t length, capacity;
  bool failed;
};

bool shs_buffer_grow(struct shs_buffer *buffer, size_t room);
void shs_buffer_free(struct shs_buffer *buffer);

static inline void shs_buffer_clear(struct shs_buffer *buffer) {
  buffer->length = 0;
  buffer->failed = false;
}

/* Makes room for `room` more bytes, which may move the earlier ones. */
static inline bool shs_buffer_reserve(struct shs_buffer *buffer, size_t room) {
  return room <= buffer->capacity - buffer->length || shs_buffer_grow(buffer, room);
}

static inline void shs_buffer_put(struct shs_buffer *buffer, const void *bytes, size_t length) {
  if (length == 0 || !shs_buffer_reserve(buffer, length))
    return;
  memcpy(buffer->bytes + buffer->length, bytes, length);
  buffer->length += length;
}

static inline void shs_buffer_put_byte(struct shs_buffer *buffer, uint8_t byte) {
  shs_buffer_put(buffer, &byte, 1);
}

static inline void shs_buffer_put_varint(struct shs_buffer *buffer, uint64_t value) {
  if (!shs_buffer_reserve(buffer, SHS_MAX_VARINT))
    return;
  struct shs_writer writer = shs_writer_on(buffer->bytes + buffer->length, SHS_MAX_VARINT);
  shs_put_varint(&writer, value);
  buffer->length = (size_t)(writer.at - buffer->bytes);
}

/* Overwrites bytes that were put earlier, unless memory ran out since. */
static inline void shs_buffer_patch(struct shs_buffer *buffer, size_t offset, const void *bytes,
                                    size_t length) {
  if (!buffer->failed)
    memcpy(buffer->bytes + offset, bytes, length);
}

#endif
