/* What each step does, as plain loops. `step` and `type` are constants wherever these are inlined,
 * so every switch folds away and leaves a loop that the compiler can vectorise. */
#ifndef SHS_CORE_CONVERT_LOOPS_H
#define SHS_CORE_CONVERT_LOOPS_H

#include <math.h>

#include "core/convert/kernels.h"
#include "core/convert/rounding.h"

/* A narrowing step waits mostly for its source, and is a sixth faster asking this far ahead. */
#define SHS_READ_AHEAD 1024

/* Element `i` of an array that may be unaligned, and that other types may alias. */
#define SHS_ELEMENT(ctype, array, i)                                                               \
  (((struct __attribute__((packed, may_alias)) { ctype value; } *)(array))[i].value)

/* Returns element `i`, converted directly to the result type of the enclosing function. */
#define SHS_RETURN_ELEMENT(result, type, from, i)                                                  \
  switch (type) {                                                                                  \
  case SHS_INT8:                                                                                   \
    return (result)SHS_ELEMENT(int8_t, from, i);                                                   \
  case SHS_UINT8:                                                                                  \
    return (result)SHS_ELEMENT(uint8_t, from, i);                                                  \
  case SHS_INT16:                                                                                  \
    return (result)SHS_ELEMENT(int16_t, from, i);                                                  \
  case SHS_UINT16:                                                                                 \
    return (result)SHS_ELEMENT(uint16_t, from, i);                                                 \
  case SHS_INT32:                                                                                  \
    return (result)SHS_ELEMENT(int32_t, from, i);                                                  \
  case SHS_UINT32:                                                                                 \
    return (result)SHS_ELEMENT(uint32_t, from, i);                                                 \
  case SHS_INT64:                                                                                  \
    return (result)SHS_ELEMENT(int64_t, from, i);                                                  \
  case SHS_UINT64:                                                                                 \
    return (result)SHS_ELEMENT(uint64_t, from, i);                                                 \
  case SHS_FLOAT16:                                                                                \
    return (result)shs_float_from_float16(SHS_ELEMENT(uint16_t, from, i));                         \
  case SHS_BFLOAT16:                                                                               \
    return (result)shs_float_from_bfloat16(SHS_ELEMENT(uint16_t, from, i));                        \
  case SHS_FLOAT32:                                                                                \
    return (result)SHS_ELEMENT(float, from, i);                                                    \
  default:                                                                                         \
    return (result)SHS_ELEMENT(double, from, i);                                                   \
  }

SHS_INLINE float shs_load_float(enum shs_type type, const void *from,
                                size_t i){SHS_RETURN_ELEMENT(float, type, from, i)}

SHS_INLINE double shs_load_double(enum shs_type type, const void *from,
                                  size_t i){SHS_RETURN_ELEMENT(double, type, from, i)}

/* Saturating a uint64 here loses nothing, since every other integer type ends lower still. */
SHS_INLINE int64_t shs_load_integer(enum shs_type type, const void *from, size_t i) {
  if (type == SHS_UINT64 && SHS_ELEMENT(uint64_t, from, i) > INT64_MAX)
    return INT64_MAX;
  SHS_RETURN_ELEMENT(int64_t, type, from, i)
}

SHS_INLINE float shs_load_odd_float(enum shs_type type, const void *from, size_t i) {
  if (type == SHS_INT64)
    return shs_odd_float_from_int64(SHS_ELEMENT(int64_t, from, i));
  if (type == SHS_UINT64)
    return shs_odd_float_from_uint64(SHS_ELEMENT(uint64_t, from, i));
  return shs_odd_float_from_double(shs_load_double(type, from, i));
}

/* Unlike shs_types, these fold. The integer types are listed by size, the signed one first. */
SHS_INLINE size_t shs_type_size(enum shs_type type) {
  if (type <= SHS_UINT64)
    return (size_t)1 << (type / 2);
  return type == SHS_FLOAT64 ? 8 : type == SHS_FLOAT32 ? 4 : 2;
}

SHS_INLINE uint64_t shs_integer_max(enum shs_type type) {
  return UINT64_MAX >> (64 - 8 * shs_type_size(type) + (type % 2 == 0));
}

SHS_INLINE int64_t shs_integer_min(enum shs_type type) {
  return type % 2 == 0 ? -(int64_t)shs_integer_max(type) - 1 : 0;
}

SHS_INLINE void shs_store_bits(enum shs_type type, void *to, size_t i, uint64_t bits) {
  if (shs_type_size(type) == 1)
    SHS_ELEMENT(uint8_t, to, i) = (uint8_t)bits;
  else if (shs_type_size(type) == 2)
    SHS_ELEMENT(uint16_t, to, i) = (uint16_t)bits;
  else if (shs_type_size(type) == 4)
    SHS_ELEMENT(uint32_t, to, i) = (uint32_t)bits;
  else
    SHS_ELEMENT(uint64_t, to, i) = bits;
}

SHS_INLINE void shs_store_integer(enum shs_type type, void *to, size_t i, int64_t value) {
  int64_t min = shs_integer_min(type);
  int64_t max = type == SHS_UINT64 ? INT64_MAX : (int64_t)shs_integer_max(type);
  value = value > min ? value : min;
  value = value < max ? value : max;
  shs_store_bits(type, to, i, (uint64_t)value);
}

SHS_INLINE void shs_store_double(enum shs_type type, void *to, size_t i, double value) {
  double min = (double)shs_integer_min(type), max = (double)shs_integer_max(type);
  /* The comparison turns NaN into `min`, which for an unsigned type is right already. */
  bool is_number = value == value || min == 0;
  value = value > min ? value : min;
  if (shs_type_size(type) == 8) {
    /* Here `max` was rounded up to a value that the type cannot hold. */
    double held = value < max ? value : 0;
    uint64_t bits = type == SHS_INT64 ? (uint64_t)(int64_t)held : (uint64_t)held;
    shs_store_bits(type, to, i, !is_number ? 0 : value < max ? bits : shs_integer_max(type));
    return;
  }
  value = value < max ? value : max;
  uint32_t bits = type == SHS_UINT32 ? (uint32_t)value : (uint32_t)(int32_t)value;
  shs_store_bits(type, to, i, bits & -(uint32_t)is_number);
}

SHS_INLINE void shs_store_float(enum shs_type type, void *to, size_t i, float value) {
  if (type == SHS_FLOAT16)
    shs_store_bits(type, to, i, shs_float16_from_float(value));
  else if (type == SHS_BFLOAT16)
    shs_store_bits(type, to, i, shs_bfloat16_from_float(value));
  else
    shs_store_double(type, to, i, value);
}

/* CPUs disagree on the sign and payload of a NaN that comes out of arithmetic, so scaling replaces
 * every NaN by one. */
SHS_INLINE float shs_scale_float(float value, struct shs_scaling by) {
  float product = value * (float)by.scale;
  float sum = product + (float)by.bias;
  return sum == sum ? sum : NAN;
}

SHS_INLINE double shs_scale_double(double value, struct shs_scaling by) {
  double product = value * by.scale;
  double sum = product + by.bias;
  return sum == sum ? sum : (double)NAN;
}

SHS_INLINE void shs_step_element(enum shs_kernel_step step, enum shs_type type, void *to,
                                 const void *from, size_t i, struct shs_scaling by) {
  switch (step) {
  case SHS_TO_FLOAT:
    SHS_ELEMENT(float, to, i) = shs_load_float(type, from, i);
    break;
  case SHS_TO_ODD_FLOAT:
    SHS_ELEMENT(float, to, i) = shs_load_odd_float(type, from, i);
    break;
  case SHS_TO_SCALED_FLOAT:
    SHS_ELEMENT(float, to, i) = shs_scale_float(shs_load_float(type, from, i), by);
    break;
  case SHS_FROM_FLOAT:
    shs_store_float(type, to, i, SHS_ELEMENT(float, from, i));
    break;
  case SHS_TO_DOUBLE:
    SHS_ELEMENT(double, to, i) = shs_load_double(type, from, i);
    break;
  case SHS_TO_SCALED_DOUBLE:
    SHS_ELEMENT(double, to, i) = shs_scale_double(shs_load_double(type, from, i), by);
    break;
  case SHS_FROM_DOUBLE:
    shs_store_double(type, to, i, SHS_ELEMENT(double, from, i));
    break;
  case SHS_TO_INTEGER:
    SHS_ELEMENT(int64_t, to, i) = shs_load_integer(type, from, i);
    break;
  default:
    shs_store_integer(type, to, i, SHS_ELEMENT(int64_t, from, i));
  }
}

/* A copy, which the compiler need not read again after each store. Other steps may be
 * given NULL. */
SHS_INLINE struct shs_scaling shs_scaling_of(enum shs_kernel_step step,
                                             const struct shs_scaling *scaling) {
  bool scales = step == SHS_TO_SCALED_FLOAT || step == SHS_TO_SCALED_DOUBLE;
  return scales ? *scaling : (struct shs_scaling){1, 0};
}

/* The steps between float and a type that it holds exactly, which vector sets spell out. */
SHS_INLINE bool shs_is_float_step(enum shs_kernel_step step, enum shs_type type) {
  return (step == SHS_TO_FLOAT || step == SHS_TO_SCALED_FLOAT || step == SHS_FROM_FLOAT) &&
         (shs_type_size(type) <= 2 || type == SHS_FLOAT32);
}

SHS_INLINE void shs_step_loop(enum shs_kernel_step step, enum shs_type type, void *restrict to,
                              const void *restrict from, size_t count,
                              const struct shs_scaling *scaling) {
  struct shs_scaling by = shs_scaling_of(step, scaling);
  for (size_t i = 0; i < count; i++)
    shs_step_element(step, type, to, from, i, by);
}

/* The string instruction writes whole cache lines without reading them first, as memset does. That
 * wins once the words no longer fit in the second-level cache. */
SHS_INLINE bool shs_fill_by_string(void *to, uint64_t pattern, size_t words) {
#ifdef __x86_64__
  if (words >= (512 << 10) / 8 && (uintptr_t)to % 8 == 0) {
    __asm__ volatile("rep stosq" : "+D"(to), "+c"(words) : "a"(pattern) : "memory");
    return true;
  }
#endif
  (void)to, (void)pattern, (void)words;
  return false;
}

SHS_INLINE void shs_fill_loop(void *to, uint64_t pattern, size_t bytes) {
  if (!shs_fill_by_string(to, pattern, bytes / 8)) {
#pragma GCC unroll 4
    for (size_t i = 0; i < bytes / 8; i++)
      SHS_ELEMENT(uint64_t, to, i) = pattern;
  }
  for (size_t i = bytes - bytes % 8; i < bytes; i++, pattern >>= 8)
    SHS_ELEMENT(uint8_t, to, i) = (uint8_t)pattern;
}

#endif
