/* The kernels for x86-64 with AVX-512, where a mask finishes a row of any length in one vector. */
#include "core/convert/loops.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#define LANES 16
#define ALL_LANES ((__mmask16)0xffff)

TARGET SHS_INLINE __m512 load(enum shs_type type, const void *from, __mmask16 lanes) {
  switch (type) {
  case SHS_INT8:
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_maskz_loadu_epi8(lanes, from)));
  case SHS_UINT8:
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(lanes, from)));
  case SHS_INT16:
    return _mm512_cvtepi32_ps(_mm512_cvtepi16_epi32(_mm256_maskz_loadu_epi16(lanes, from)));
  case SHS_UINT16:
    return _mm512_cvtepi32_ps(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(lanes, from)));
  case SHS_FLOAT16:
    return _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(lanes, from));
  case SHS_BFLOAT16:
    return (__m512)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(lanes, from)),
                                     16);
  default:
    return _mm512_maskz_loadu_ps(lanes, from);
  }
}

TARGET SHS_INLINE __m512 scale(__m512 values, struct shs_scaling by) {
  __m512 products = _mm512_mul_ps(values, _mm512_set1_ps((float)by.scale));
  __m512 sums = _mm512_add_ps(products, _mm512_set1_ps((float)by.bias));
  return _mm512_mask_mov_ps(sums, _mm512_cmp_ps_mask(sums, sums, _CMP_UNORD_Q),
                            _mm512_set1_ps(NAN));
}

/* Not the CPU's own conversion, which turns subnormal values into zero. */
TARGET SHS_INLINE __m512i to_bfloat16(__m512 values) {
  __m512i bits = (__m512i)values;
  __m512i odd = _mm512_and_si512(_mm512_srli_epi32(bits, 16), _mm512_set1_epi32(1));
  __m512i rounded = _mm512_add_epi32(_mm512_add_epi32(bits, _mm512_set1_epi32(0x7fff)), odd);
  __mmask16 is_nan = _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q);
  return _mm512_srli_epi32(
      _mm512_mask_or_epi32(rounded, is_nan, bits, _mm512_set1_epi32(SHS_FLOAT_QUIET)), 16);
}

TARGET SHS_INLINE __m512i to_small_integer(enum shs_type type, __m512 values) {
  __mmask16 is_number = _mm512_cmp_ps_mask(values, values, _CMP_ORD_Q);
  values = _mm512_max_ps(values, _mm512_set1_ps((float)shs_integer_min(type)));
  values = _mm512_min_ps(values, _mm512_set1_ps((float)shs_integer_max(type)));
  return _mm512_maskz_cvttps_epi32(is_number, values);
}

TARGET SHS_INLINE void store(enum shs_type type, void *to, __mmask16 lanes, __m512 values) {
  if (type == SHS_FLOAT16)
    _mm256_mask_storeu_epi16(to, lanes, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  else if (type == SHS_BFLOAT16)
    _mm256_mask_storeu_epi16(to, lanes, _mm512_cvtepi32_epi16(to_bfloat16(values)));
  else if (shs_type_size(type) == 2)
    _mm256_mask_storeu_epi16(to, lanes, _mm512_cvtepi32_epi16(to_small_integer(type, values)));
  else
    _mm_mask_storeu_epi8(to, lanes, _mm512_cvtepi32_epi8(to_small_integer(type, values)));
}

TARGET SHS_INLINE void run_vector(enum shs_kernel_step step, enum shs_type type, char *to,
                                  const char *from, size_t i, __mmask16 lanes,
                                  struct shs_scaling by) {
  if (step == SHS_FROM_FLOAT) {
    __builtin_prefetch(from + i * sizeof(float) + SHS_READ_AHEAD);
    store(type, to + i * shs_type_size(type), lanes,
          load(SHS_FLOAT32, from + i * sizeof(float), lanes));
    return;
  }
  __m512 values = load(type, from + i * shs_type_size(type), lanes);
  _mm512_mask_storeu_ps(to + i * sizeof(float), lanes,
                        step == SHS_TO_SCALED_FLOAT ? scale(values, by) : values);
}

TARGET SHS_INLINE void run(enum shs_kernel_step step, enum shs_type type, void *restrict to,
                           const void *restrict from, size_t count,
                           const struct shs_scaling *scaling) {
  if (!shs_is_float_step(step, type)) {
    shs_step_loop(step, type, to, from, count, scaling);
    return;
  }
  struct shs_scaling by = shs_scaling_of(step, scaling);
  size_t rest = count % LANES;
#pragma GCC unroll 2
  for (size_t i = 0; i < count - rest; i += LANES)
    run_vector(step, type, to, from, i, ALL_LANES, by);
  if (rest != 0)
    run_vector(step, type, to, from, count - rest, (__mmask16)((1U << rest) - 1), by);
}

SHS_EACH_KERNEL(SHS_DEFINE_KERNEL)

TARGET static void fill(void *to, uint64_t pattern, size_t bytes) {
  shs_fill_loop(to, pattern, bytes);
}

/* VBMI2 is not used. It marks the CPUs that run 512-bit code without slowing their clock much. */
static bool usable(void) {
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512vbmi2");
}

const struct shs_kernels shs_avx512_kernels = {
    "avx512", usable, fill, {SHS_EACH_KERNEL(SHS_LIST_KERNEL)}};
#endif
