/* Element types and shapes. The numbers of both enumerations are stored in messages and names. */
#ifndef SHS_CORE_TYPES_H
#define SHS_CORE_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHS_MAX_DIMS 8

enum shs_type {
  SHS_INT8,
  SHS_UINT8,
  SHS_INT16,
  SHS_UINT16,
  SHS_INT32,
  SHS_UINT32,
  SHS_INT64,
  SHS_UINT64,
  SHS_FLOAT16,
  SHS_BFLOAT16,
  SHS_FLOAT32,
  SHS_FLOAT64,
  SHS_TYPE_COUNT
};

/* What the bytes are. Anything but an array is laid out as flat uint8, and is shared, sent and
 * opened by the same code as an array. */
enum shs_content {
  SHS_ARRAY,
  SHS_CHANNEL,
  SHS_MUTEX,
  SHS_CONDITION,
  SHS_STRINGS,
  SHS_TOPIC,
  SHS_DICT,
  SHS_CONTENT_COUNT
};

/* Whether it keeps messages, which may hold other memory: see core/message/stored.h. */
static inline bool shs_content_stores_messages(enum shs_content content) {
  return content == SHS_CHANNEL || content == SHS_TOPIC || content == SHS_DICT;
}

struct shs_type_info {
  const char *name;
  uint8_t size;
  bool is_float, is_signed;
};
extern const struct shs_type_info shs_types[SHS_TYPE_COUNT];

struct shs_layout {
  uint8_t content, type, dims;
  int64_t shape[SHS_MAX_DIMS];
};

static inline struct shs_layout shs_flat_layout(enum shs_type type, int64_t count) {
  return (struct shs_layout){.content = SHS_ARRAY, .type = type, .dims = 1, .shape = {count}};
}

/* What a storage shows of its memory. */
struct shs_view {
  struct shs_layout layout;
  uint64_t offset;
  bool readonly;
};

/* The type with this name or alias, in any letter case; -EINVAL if there is none. */
int shs_type_parse(const char *name);
/* Checks every field of an untrusted layout (-EINVAL), and gives its sizes. -EOVERFLOW when they
 * pass 2^53, beyond which a Lua number cannot index. */
int shs_layout_measure(const struct shs_layout *layout, int64_t *count, size_t *bytes);

/* Sets `*total` to count * size + extra; false on overflow. */
static inline bool shs_size(uint64_t count, uint64_t size, uint64_t extra, size_t *total) {
  return !__builtin_mul_overflow(count, size, total) &&
         !__builtin_add_overflow(*total, extra, total);
}

#endif
