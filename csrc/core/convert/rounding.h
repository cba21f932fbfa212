/* Rounding single values. Each function chooses between results instead of branching, so that a
 * loop over it vectorises. A NaN keeps its sign and leading payload bits, as it does
 * in hardware. */
#ifndef SHS_CORE_CONVERT_ROUNDING_H
#define SHS_CORE_CONVERT_ROUNDING_H

#include <stdint.h>
#include <string.h>

#define SHS_INLINE static inline __attribute__((always_inline))

#define SHS_FLOAT_MAGNITUDE 0x7fffffffU
#define SHS_FLOAT_INFINITY 0x7f800000U
#define SHS_FLOAT_QUIET 0x00400000U

SHS_INLINE uint32_t shs_bits_of_float(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

SHS_INLINE float shs_float_of_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* A float16 has 13 fewer fraction bits than a float, and an exponent bias that is 112 less. */
#define SHS_HALF_SHIFT 13
#define SHS_HALF_REBIAS (112U << 23)

SHS_INLINE float shs_float_from_float16(uint16_t half) {
  uint32_t sign = (half & 0x8000U) << 16, magnitude = half & 0x7fffU;
  uint32_t subnormal = shs_bits_of_float((float)(int32_t)magnitude * 0x1p-24F);
  uint32_t bits = (magnitude << SHS_HALF_SHIFT) + SHS_HALF_REBIAS;
  bits |= magnitude >= 0x7c00U ? SHS_FLOAT_INFINITY : 0;
  bits |= magnitude > 0x7c00U ? SHS_FLOAT_QUIET : 0;
  return shs_float_of_bits(sign | (magnitude < 0x400U ? subnormal : bits));
}

/* Drops the lowest `dropped` bits, to the nearest value and on a tie to the even one. */
SHS_INLINE uint32_t shs_shift_to_even(uint32_t bits, int dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped;
}

SHS_INLINE uint16_t shs_float16_from_float(float value) {
  uint32_t bits = shs_bits_of_float(value), magnitude = bits & SHS_FLOAT_MAGNITUDE;
  /* Floats from 0.5 up are as far apart as subnormal float16s, so the addition does the rounding.
   */
  uint32_t subnormal =
      shs_bits_of_float(shs_float_of_bits(magnitude) + 0.5F) - shs_bits_of_float(0.5F);
  uint32_t half = shs_shift_to_even(magnitude - SHS_HALF_REBIAS, SHS_HALF_SHIFT);
  half = half < 0x7c00U ? half : 0x7c00U;
  half = magnitude < shs_bits_of_float(0x1p-14F) ? subnormal : half;
  half = magnitude > SHS_FLOAT_INFINITY ? 0x7e00U | ((bits >> SHS_HALF_SHIFT) & 0x3ffU) : half;
  return (uint16_t)(((bits >> 16) & 0x8000U) | half);
}

SHS_INLINE float shs_float_from_bfloat16(uint16_t half) {
  return shs_float_of_bits((uint32_t)half << 16);
}

SHS_INLINE uint16_t shs_bfloat16_from_float(float value) {
  uint32_t bits = shs_bits_of_float(value);
  uint32_t nan = (bits | SHS_FLOAT_QUIET) >> 16;
  return (uint16_t)(value != value ? nan : shs_shift_to_even(bits, 16));
}

/* Rounding to odd clears the lowest `dropped` bits, and sets the next if any of them was set. It
 * never makes a tie, so a later rounding that drops two more bits acts as if it were the
 * only one. */
SHS_INLINE uint64_t shs_round_to_odd(uint64_t bits, int dropped) {
  uint64_t low = (UINT64_C(1) << dropped) - 1;
  return (bits | ((bits & low) + low)) & ~low;
}

/* A float that rounds to the same float16 and bfloat16 as `value`. It keeps 13 significant bits,
 * few enough to be exact even where a bfloat16 is subnormal. */
SHS_INLINE float shs_odd_float_from_double(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  bits = shs_round_to_odd(bits, 53 - 13);
  memcpy(&value, &bits, sizeof value);
  return (float)value;
}

SHS_INLINE float shs_odd_float_from_uint64(uint64_t value) {
  uint64_t exact = value >> 53 != 0 ? shs_round_to_odd(value, 64 - 53) : value;
  return shs_odd_float_from_double((double)exact);
}

SHS_INLINE float shs_odd_float_from_int64(int64_t value) {
  float magnitude = shs_odd_float_from_uint64(value < 0 ? -(uint64_t)value : (uint64_t)value);
  return value < 0 ? -magnitude : magnitude;
}

#endif
