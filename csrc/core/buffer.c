#include "core/buffer.h"

#include "core/types.h"
#include "os/system.h"

#define SMALLEST_CAPACITY 256

bool shs_buffer_grow(struct shs_buffer *buffer, size_t room) {
  size_t capacity;
  uint8_t *bytes = NULL;
  if (!buffer->failed && shs_size(buffer->length, 2, SMALLEST_CAPACITY, &capacity) &&
      shs_size(room, 1, capacity, &capacity))
    bytes = shs_os_realloc(buffer->bytes, capacity);
  if (bytes == NULL) {
    buffer->failed = true;
    return false;
  }
  buffer->bytes = bytes;
  buffer->capacity = capacity;
  return true;
}

void shs_buffer_free(struct shs_buffer *buffer) {
  shs_os_free(buffer->bytes);
  *buffer = (struct shs_buffer){0};
}
