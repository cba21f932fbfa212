/* Choosing the kernels that make up a conversion, and running them. */
#include "core/convert.h"

#include "core/convert/loops.h"
#include "os/system.h"

/* Elements that pass between two steps at a time: few enough to stay in the first-level cache. */
#define BATCH 512
#define ROWS_AHEAD 8
#define SHORT_ROW 32 /* bytes */
#define PACKED_ROWS 128

struct conversion {
  shs_kernel *first, *second; /* both NULL for a plain copy; one step needs no `second` */
  size_t to_size, from_size;
  const struct shs_scaling *scaling;
};

struct route {
  enum shs_kernel_step in, out;
  enum shs_type via;
};

static inline struct route route_between(enum shs_type to, enum shs_type from, bool scaled) {
  const struct shs_type_info *target = &shs_types[to], *source = &shs_types[from];
  bool to_narrow_float = target->is_float && to != SHS_FLOAT64;
  bool float_is_exact = source->size <= 2 || from == SHS_FLOAT32;

  if (scaled && to_narrow_float)
    return (struct route){SHS_TO_SCALED_FLOAT, SHS_FROM_FLOAT, SHS_FLOAT32};
  if (scaled)
    return (struct route){SHS_TO_SCALED_DOUBLE, SHS_FROM_DOUBLE, SHS_FLOAT64};
  if (!target->is_float && !source->is_float)
    return (struct route){SHS_TO_INTEGER, SHS_FROM_INTEGER, SHS_INT64};
  if (to == SHS_FLOAT32 || (float_is_exact && to != SHS_FLOAT64))
    return (struct route){SHS_TO_FLOAT, SHS_FROM_FLOAT, SHS_FLOAT32};
  if (to_narrow_float)
    return (struct route){SHS_TO_ODD_FLOAT, SHS_FROM_FLOAT, SHS_FLOAT32};
  return (struct route){SHS_TO_DOUBLE, SHS_FROM_DOUBLE, SHS_FLOAT64};
}

SHS_INLINE struct conversion plan(enum shs_type to, enum shs_type from,
                                  const struct shs_scaling *scaling) {
  struct conversion conversion = {NULL, NULL, shs_types[to].size, shs_types[from].size, scaling};
  if (to == from && scaling == NULL)
    return conversion;

  const struct shs_kernels *kernels = shs_kernels();
  struct route route = route_between(to, from, scaling != NULL);
  shs_kernel *in = kernels->steps[route.in][from], *out = kernels->steps[route.out][to];
  bool starts_there = from == route.via && scaling == NULL;
  conversion.first = starts_there ? out : in;
  conversion.second = starts_there || to == route.via ? NULL : out;
  return conversion;
}

static void apply_both_steps(const struct conversion *conversion, char *to, const char *from,
                             size_t count) {
  _Alignas(SHS_CACHE_LINE) int64_t between[BATCH];
  for (size_t done = 0; done < count; done += BATCH) {
    size_t batch = count - done < BATCH ? count - done : BATCH;
    conversion->first(between, from + done * conversion->from_size, batch, conversion->scaling);
    conversion->second(to + done * conversion->to_size, between, batch, NULL);
  }
}

SHS_INLINE void apply(const struct conversion *conversion, void *to, const void *from,
                      size_t count) {
  if (conversion->first == NULL)
    memcpy(to, from, count * conversion->to_size);
  else if (conversion->second == NULL)
    conversion->first(to, from, count, conversion->scaling);
  else
    apply_both_steps(conversion, to, from, count);
}

void shs_convert(void *to, enum shs_type to_type, const void *from, enum shs_type from_type,
                 size_t count, const struct shs_scaling *scaling) {
  if (count == 0)
    return;
  shs_prefetch_row((uintptr_t)from, count * shs_types[from_type].size);
  struct conversion conversion = plan(to_type, from_type, scaling);
  apply(&conversion, to, from, count);
}

/* With a constant `stride`, each copy is one move. */
SHS_INLINE void pack_rows(char *to, const char *from, size_t stride, const int64_t *rows,
                          size_t row_count) {
  for (size_t k = 0; k < row_count; k++)
    memcpy(to + k * stride, from + (size_t)rows[k] * stride, stride);
}

/* Rows as short as a label are packed side by side first, and then converted together. */
static void gather_short_rows(const struct conversion *conversion, char *to, const char *from,
                              size_t row_length, const int64_t *rows, size_t row_count) {
  _Alignas(SHS_CACHE_LINE) char packed[SHORT_ROW * PACKED_ROWS];
  size_t stride = row_length * conversion->from_size;
  for (size_t done = 0; done < row_count; done += PACKED_ROWS) {
    size_t batch = row_count - done < PACKED_ROWS ? row_count - done : PACKED_ROWS;
    if (stride == 1)
      pack_rows(packed, from, 1, rows + done, batch);
    else if (stride == 4)
      pack_rows(packed, from, 4, rows + done, batch);
    else if (stride == 8)
      pack_rows(packed, from, 8, rows + done, batch);
    else
      pack_rows(packed, from, stride, rows + done, batch);
    apply(conversion, to + done * row_length * conversion->to_size, packed, batch * row_length);
  }
}

static void gather_long_rows(const struct conversion *conversion, char *to, const char *from,
                             size_t row_length, const int64_t *rows, size_t row_count) {
  size_t to_stride = row_length * conversion->to_size;
  size_t stride = row_length * conversion->from_size;
  size_t fetched = 0;
  for (size_t k = 0; k < row_count; k++) {
    for (; fetched < row_count && fetched <= k + ROWS_AHEAD; fetched++)
      shs_prefetch_row((uintptr_t)from + (size_t)rows[fetched] * stride, stride);
    apply(conversion, to + k * to_stride, from + (size_t)rows[k] * stride, row_length);
  }
}

void shs_gather(void *to, enum shs_type to_type, const void *from, enum shs_type from_type,
                size_t row_length, const int64_t *rows, size_t row_count,
                const struct shs_scaling *scaling) {
  struct conversion conversion = plan(to_type, from_type, scaling);
  if (row_length * conversion.from_size <= SHORT_ROW)
    gather_short_rows(&conversion, to, from, row_length, rows, row_count);
  else
    gather_long_rows(&conversion, to, from, row_length, rows, row_count);
}

static inline uint64_t repeated(const void *element, size_t size) {
  switch (size) {
  case 1:
    return SHS_ELEMENT(uint8_t, element, 0) * (UINT64_MAX / UINT8_MAX);
  case 2:
    return SHS_ELEMENT(uint16_t, element, 0) * (UINT64_MAX / UINT16_MAX);
  case 4:
    return SHS_ELEMENT(uint32_t, element, 0) * (UINT64_MAX / UINT32_MAX);
  default:
    return SHS_ELEMENT(uint64_t, element, 0);
  }
}

void shs_fill(void *to, const void *element, size_t size, size_t count) {
  uint64_t pattern = repeated(element, size);
  if (pattern == repeated(element, 1))
    memset(to, (uint8_t)pattern, size * count);
  else
    shs_kernels()->fill(to, pattern, size * count);
}

void shs_swap_bytes(void *data, size_t size, size_t count) {
  for (size_t i = 0; size == 2 && i < count; i++)
    SHS_ELEMENT(uint16_t, data, i) = __builtin_bswap16(SHS_ELEMENT(uint16_t, data, i));
  for (size_t i = 0; size == 4 && i < count; i++)
    SHS_ELEMENT(uint32_t, data, i) = __builtin_bswap32(SHS_ELEMENT(uint32_t, data, i));
  for (size_t i = 0; size == 8 && i < count; i++)
    SHS_ELEMENT(uint64_t, data, i) = __builtin_bswap64(SHS_ELEMENT(uint64_t, data, i));
}

void shs_normalize_booleans(void *data, size_t count) {
  uint8_t *bytes = data;
  for (size_t i = 0; i < count; i++)
    bytes[i] = bytes[i] != 0;
}

double shs_float16_to_double(uint16_t bits) {
  return shs_float_from_float16(bits);
}

double shs_bfloat16_to_double(uint16_t bits) {
  return shs_float_from_bfloat16(bits);
}

uint16_t shs_float16_from_double(double value) {
  return shs_float16_from_float(shs_odd_float_from_double(value));
}

uint16_t shs_bfloat16_from_double(double value) {
  return shs_bfloat16_from_float(shs_odd_float_from_double(value));
}
