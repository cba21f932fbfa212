/* Choosing the kernels that make up a conversion, and running them. */
#include "core/convert.h"

#include "core/kernel_loops.h"

/* Elements that pass between two steps at a time: few enough to stay in the first-level cache. */
#define BATCH 512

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
  _Alignas(64) int64_t between[BATCH];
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
  struct conversion conversion = plan(to_type, from_type, scaling);
  apply(&conversion, to, from, count);
}

void shs_gather(void *to, enum shs_type to_type, const void *from, enum shs_type from_type,
                size_t row_length, const int64_t *rows, size_t row_count,
                const struct shs_scaling *scaling) {
  struct conversion conversion = plan(to_type, from_type, scaling);
  size_t to_stride = row_length * conversion.to_size;
  size_t from_stride = row_length * conversion.from_size;
  for (size_t k = 0; k < row_count; k++)
    apply(&conversion, (char *)to + k * to_stride,
          (const char *)from + (size_t)rows[k] * from_stride, row_length);
}

void shs_fill(void *to, const void *element, size_t size, size_t count) {
  const uint8_t *bytes = element;
  uint64_t pattern = 0;
  for (size_t i = 0; i < sizeof pattern; i++)
    pattern |= (uint64_t)bytes[i & (size - 1)] << (8 * i);

  if (pattern == bytes[0] * (UINT64_MAX / UINT8_MAX))
    memset(to, bytes[0], size * count);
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
