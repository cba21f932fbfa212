#include "core/types.h"

#include <inttypes.h>
#include <string.h>

#include "core/base/error.h"

#define LARGEST_SIZE (UINT64_C(1) << 53)

const struct shs_type_info shs_types[SHS_TYPE_COUNT] = {
    [SHS_INT8] = {"int8", 1, false, true},      [SHS_UINT8] = {"uint8", 1, false, false},
    [SHS_INT16] = {"int16", 2, false, true},    [SHS_UINT16] = {"uint16", 2, false, false},
    [SHS_INT32] = {"int32", 4, false, true},    [SHS_UINT32] = {"uint32", 4, false, false},
    [SHS_INT64] = {"int64", 8, false, true},    [SHS_UINT64] = {"uint64", 8, false, false},
    [SHS_FLOAT16] = {"float16", 2, true, true}, [SHS_BFLOAT16] = {"bfloat16", 2, true, true},
    [SHS_FLOAT32] = {"float32", 4, true, true}, [SHS_FLOAT64] = {"float64", 8, true, true},
};

/* Padded with zeros, so that comparing two is comparing two words. */
#define NAME_BYTES 8
static const struct {
  char name[NAME_BYTES + 1];
  uint8_t type;
} spellings[] = {
    {"float32", SHS_FLOAT32},   {"uint8", SHS_UINT8},     {"int64", SHS_INT64},
    {"int32", SHS_INT32},       {"float64", SHS_FLOAT64}, {"float16", SHS_FLOAT16},
    {"bfloat16", SHS_BFLOAT16}, {"int8", SHS_INT8},       {"int16", SHS_INT16},
    {"uint16", SHS_UINT16},     {"uint32", SHS_UINT32},   {"uint64", SHS_UINT64},
    {"char", SHS_INT8},         {"byte", SHS_UINT8},      {"short", SHS_INT16},
    {"int", SHS_INT32},         {"long", SHS_INT64},      {"half", SHS_FLOAT16},
    {"float", SHS_FLOAT32},     {"double", SHS_FLOAT64},
};

int shs_type_parse(const char *name) {
  /* Not tolower, which in a Turkish locale would refuse "INT8". */
  uint64_t word = 0;
  size_t length = 0;
  for (; length < NAME_BYTES && name[length] != '\0'; length++) {
    uint8_t letter = (uint8_t)name[length];
    word |= (uint64_t)(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter) << 8 * length;
  }
  for (size_t i = 0; name[length] == '\0' && i < sizeof spellings / sizeof *spellings; i++)
    if (memcmp(&word, spellings[i].name, NAME_BYTES) == 0)
      return spellings[i].type;
  return shs_fail(EINVAL,
                  "unknown type '%.40s' (the types are int8, uint8, int16, uint16, int32, uint32, "
                  "int64, uint64, float16, bfloat16, float32 and float64)",
                  name);
}

static int check_layout(const struct shs_layout *layout) {
  if (layout->content >= SHS_CONTENT_COUNT)
    return shs_fail(EINVAL, "unknown kind of object %d", layout->content);
  if (layout->type >= SHS_TYPE_COUNT)
    return shs_fail(EINVAL, "unknown element type %d", layout->type);
  if (layout->dims < 1 || layout->dims > SHS_MAX_DIMS)
    return shs_fail(EINVAL, "a shape has 1 to %d dimensions, not %d", SHS_MAX_DIMS, layout->dims);
  if (layout->content != SHS_ARRAY && (layout->type != SHS_UINT8 || layout->dims != 1))
    return shs_fail(EINVAL, "only an array has an element type and a shape");
  for (int dim = 0; dim < layout->dims; dim++) {
    if (layout->shape[dim] < 0)
      return shs_fail(EINVAL, "size %" PRId64 " is negative", layout->shape[dim]);
  }
  return 0;
}

int shs_layout_measure(const struct shs_layout *layout, int64_t *count, size_t *bytes) {
  int status = check_layout(layout);
  if (status < 0)
    return status;

  /* The other dimensions are checked even if one is 0, so that the size of a row cannot overflow
   * either. */
  size_t size = shs_types[layout->type].size, elements = 1, total = 0;
  bool empty = false;
  for (int dim = 0; dim < layout->dims; dim++) {
    if (layout->shape[dim] == 0)
      empty = true;
    else if (!shs_size(elements, (uint64_t)layout->shape[dim], 0, &elements) ||
             !shs_size(elements, size, 0, &total) || total > LARGEST_SIZE)
      return shs_fail(EOVERFLOW, "the size is too large: the limit is 2^53 bytes");
  }
  *count = empty ? 0 : (int64_t)elements;
  *bytes = empty ? 0 : total;
  return 0;
}
