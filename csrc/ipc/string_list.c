#include "ipc/string_list.h"

#include <inttypes.h>

#include "core/base/error.h"
#include "core/heap.h"
#include "core/storage/content.h"

/* The start of a list. After it come the strings, end to end; padding to a multiple of 8; and
 * `count` + 1 offsets from the start of the memory. String i lies between offsets i and i + 1. */
struct list {
  struct shs_content_header header;
  uint64_t count;
};

#define OFFSET_BYTES sizeof(uint64_t)

static int reserve(struct shs_buffer *buffer, size_t more) {
  size_t needed;
  if (!shs_size(1, more, buffer->length, &needed) || needed > shs_heap_limit())
    return shs_fail(ENOMEM,
                    "out of memory: the strings pass the limit of %" PRIu64
                    " bytes (see SHSTORE_HEAP_LIMIT)",
                    shs_heap_limit());
  if (shs_buffer_reserve(buffer, more))
    return 0;
  buffer->failed = false;
  return shs_fail_system(-ENOMEM, "out of memory: cannot gather %zu bytes of strings", needed);
}

static int append_piece(struct shs_strings_builder *builder, const void *bytes, size_t length) {
  int status = reserve(&builder->text, length);
  if (status == 0)
    status = reserve(&builder->ends, OFFSET_BYTES);
  if (status < 0)
    return status;
  shs_buffer_put(&builder->text, bytes, length);
  shs_buffer_put(&builder->ends, &(uint64_t){builder->text.length}, OFFSET_BYTES);
  return 0;
}

/* The header is the first piece, so its end is where the first string starts. */
static int start(struct shs_strings_builder *builder) {
  if (builder->text.length > 0)
    return 0;
  return append_piece(builder, &(struct list){.count = 0}, sizeof(struct list));
}

int shs_strings_append(struct shs_strings_builder *builder, const char *bytes, size_t length) {
  int status = start(builder);
  return status < 0 ? status : append_piece(builder, bytes, length);
}

int shs_strings_create(struct shs_strings_builder *builder, const struct shs_placement *placement,
                       struct shs_storage *strings) {
  int status = start(builder);
  if (status == 0)
    status = reserve(&builder->text, OFFSET_BYTES + builder->ends.length);
  if (status < 0)
    return status;
  struct shs_buffer image = builder->text;
  shs_buffer_put(&image, &(uint64_t){0}, -image.length % OFFSET_BYTES);
  shs_buffer_put(&image, builder->ends.bytes, builder->ends.length);
  ((struct list *)image.bytes)->count = builder->ends.length / OFFSET_BYTES - 1;
  return shs_content_create(SHS_STRINGS, placement, image.bytes, image.length, strings);
}

void shs_strings_builder_free(struct shs_strings_builder *builder) {
  shs_buffer_free(&builder->text);
  shs_buffer_free(&builder->ends);
}

static uint64_t count_of(const struct shs_memory *memory) {
  return ((const struct list *)memory->base)->count;
}

int64_t shs_strings_count(const struct shs_storage *strings) {
  return (int64_t)count_of(strings->memory);
}

/* Offsets are checked as they are used, so that opening a list does not read all of it. */
const char *shs_strings_get(const struct shs_storage *strings, int64_t index, size_t *length) {
  const struct shs_memory *memory = strings->memory;
  uint64_t count = count_of(memory);
  if ((uint64_t)index >= count)
    return NULL;
  const uint64_t *offsets = (const uint64_t *)(memory->base + memory->bytes) - (count + 1);
  uint64_t from = offsets[index], to = offsets[index + 1];
  if (from > to || to > memory->bytes)
    return NULL;
  *length = to - from;
  return memory->base + from;
}

static int accept(struct shs_memory *memory) {
  if (memory->bytes % OFFSET_BYTES != 0 ||
      count_of(memory) >= (memory->bytes - sizeof(struct list)) / OFFSET_BYTES)
    return shs_fail(EBADMSG, "the string list's header is damaged");
  return 0;
}

__attribute__((constructor)) static void define_strings(void) {
  static const struct shs_content_ops ops = {
      .name = "string list",
      .header = {"SHSSTRS", 1, 0},
      .min_bytes = sizeof(struct list),
      .accept = accept,
  };
  shs_content_define(SHS_STRINGS, &ops);
}
