#include "core/base/buffer.h"

#include "core/types.h"
#include "os/system.h"

#define SMALLEST_CAPACITY 256
/* From this size malloc maps fresh pages each time, and their faults cost more than writing to
 * them, so huge pages are asked for. */
#define HUGE_CAPACITY ((size_t)32 << 20)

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
  if (capacity >= HUGE_CAPACITY)
    shs_os_prefer_huge_pages(bytes, capacity);
  buffer->bytes = bytes;
  buffer->capacity = capacity;
  return true;
}

void shs_buffer_free(struct shs_buffer *buffer) {
  shs_os_free(buffer->bytes);
  *buffer = (struct shs_buffer){0};
}
