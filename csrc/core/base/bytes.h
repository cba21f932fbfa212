/* Bounds-checked writing and reading of bytes. Running out of room sets `failed` and makes later
 * calls harmless, so a caller checks once, at the end. */
#ifndef SHS_CORE_BASE_BYTES_H
#define SHS_CORE_BASE_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "every format is little-endian");

struct shs_writer {
  uint8_t *at, *end;
  bool failed;
};

struct shs_reader {
  const uint8_t *at, *end;
  bool failed;
};

static inline struct shs_writer shs_writer_on(void *bytes, size_t room) {
  return (struct shs_writer){bytes, (uint8_t *)bytes + room, false};
}

static inline struct shs_reader shs_reader_on(const void *bytes, size_t length) {
  return (struct shs_reader){bytes, (const uint8_t *)bytes + length, false};
}

static inline void shs_put(struct shs_writer *writer, const void *bytes, size_t length) {
  if (length > (size_t)(writer->end - writer->at)) {
    writer->failed = true;
    return;
  }
  memcpy(writer->at, bytes, length);
  writer->at += length;
}

/* Seven bits a byte, lowest first. */
static inline void shs_put_varint(struct shs_writer *writer, uint64_t value) {
  do {
    uint8_t byte = (uint8_t)((value & 0x7f) | (value > 0x7f ? 0x80 : 0));
    shs_put(writer, &byte, 1);
    value >>= 7;
  } while (value != 0);
}

/* The next `length` bytes, or NULL. */
static inline const uint8_t *shs_take(struct shs_reader *reader, uint64_t length) {
  if (length > (uint64_t)(reader->end - reader->at)) {
    reader->failed = true;
    return NULL;
  }
  reader->at += length;
  return reader->at - length;
}

/* Copies out the next `length` bytes, or zeros. */
static inline void shs_get(struct shs_reader *reader, void *bytes, size_t length) {
  const uint8_t *taken = shs_take(reader, length);
  if (taken != NULL)
    memcpy(bytes, taken, length);
  else
    memset(bytes, 0, length);
}

static inline uint64_t shs_get_varint(struct shs_reader *reader) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && reader->at < reader->end; shift += 7) {
    uint8_t byte = *reader->at++;
    value |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80)
      return value;
  }
  reader->failed = true;
  return 0;
}

/* A larger number fails the reader, and gives 0. */
static inline uint64_t shs_get_varint_up_to(struct shs_reader *reader, uint64_t most) {
  uint64_t value = shs_get_varint(reader);
  reader->failed |= value > most;
  return reader->failed ? 0 : value;
}

#endif
