#include "convert_model.h"

#include <float.h>
#include <math.h>

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold every element exactly");

struct format {
  int exponent_bits, fraction_bits;
};

static const struct format formats[SHS_TYPE_COUNT] = {[SHS_FLOAT16] = {5, 10},
                                                      [SHS_BFLOAT16] = {8, 7},
                                                      [SHS_FLOAT32] = {8, 23},
                                                      [SHS_FLOAT64] = {11, 52}};

static uint64_t ones(int count) {
  return (unsigned)count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

static int bias(struct format format) {
  return (int)ones(format.exponent_bits - 1);
}

static uint64_t infinity(struct format format) {
  return ones(format.exponent_bits) << format.fraction_bits;
}

static int sign_position(enum shs_type type) {
  return 8 * shs_types[type].size - 1;
}

static long double float_magnitude(struct format format, uint64_t bits) {
  if (bits >= infinity(format))
    return bits == infinity(format) ? INFINITY : NAN;
  int exponent = (int)(bits >> format.fraction_bits);
  uint64_t significand = bits & ones(format.fraction_bits);
  if (exponent > 0)
    significand |= UINT64_C(1) << format.fraction_bits;
  return ldexpl(significand, (exponent > 0 ? exponent : 1) - bias(format) - format.fraction_bits);
}

static long double value_of(enum shs_type type, uint64_t element) {
  int top = sign_position(type);
  bool negative = shs_types[type].is_signed && element > ones(top);
  if (!shs_types[type].is_float)
    return negative ? element - ldexpl(1, top + 1) : element;
  long double magnitude = float_magnitude(formats[type], element & ones(top));
  return negative ? -magnitude : magnitude;
}

static uint64_t float_bits(struct format format, long double magnitude) {
  if (magnitude == 0)
    return 0;
  int exponent = ilogbl(magnitude), lowest = 1 - bias(format);
  if (exponent > bias(format))
    return infinity(format);
  exponent = exponent < lowest ? lowest : exponent;
  uint64_t significand = (uint64_t)rintl(ldexpl(magnitude, format.fraction_bits - exponent));
  return ((uint64_t)(exponent - lowest) << format.fraction_bits) + significand;
}

static uint64_t integer_bits(enum shs_type type, long double value) {
  int top = sign_position(type);
  long double min = shs_types[type].is_signed ? -ldexpl(1, top) : 0;
  long double max = ones(shs_types[type].is_signed ? top : top + 1);
  value = isnan(value) ? 0 : value < min ? min : value > max ? max : value;
  return (value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value) & ones(top + 1);
}

uint64_t model_element(enum shs_type type, long double value) {
  struct format format = formats[type];
  if (!shs_types[type].is_float)
    return integer_bits(type, value);
  if (isnan(value))
    return infinity(format) | UINT64_C(1) << (format.fraction_bits - 1);
  return (uint64_t)(signbit(value) != 0) << sign_position(type) | float_bits(format, fabsl(value));
}

/* A NaN keeps its sign and as much of its payload as fits, and becomes quiet. */
static uint64_t convert_nan(enum shs_type to, enum shs_type from, uint64_t element) {
  if (from == SHS_BFLOAT16 && to == SHS_FLOAT32)
    return element << 16;
  uint64_t payload = element << (64 - formats[from].fraction_bits);
  return (element >> sign_position(from)) << sign_position(to) | model_element(to, NAN) |
         payload >> (64 - formats[to].fraction_bits);
}

static long double scaled(enum shs_type to, long double value, const struct shs_scaling *by) {
  if (shs_types[to].is_float && to != SHS_FLOAT64) {
    volatile float product = (float)value * (float)by->scale;
    return product + (float)by->bias;
  }
  volatile double product = (double)value * by->scale;
  return product + by->bias;
}

uint64_t model_convert(enum shs_type to, enum shs_type from, uint64_t element,
                       const struct shs_scaling *scaling) {
  long double value = value_of(from, element);
  if (scaling != NULL)
    return model_element(to, scaled(to, value, scaling));
  if (to == from)
    return element;
  if (isnan(value) && shs_types[to].is_float)
    return convert_nan(to, from, element);
  return model_element(to, value);
}
