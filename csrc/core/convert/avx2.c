/* The kernels for x86-64 with AVX2 and F16C. The steps into and out of float, which carry most
 * traffic, are written out; the rest are the plain loops, compiled for wider vectors. */
#include "core/convert/loops.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,f16c")))
#define LANES 8
#define PAIR ((size_t)2 * LANES)

TARGET SHS_INLINE __m256 load(enum shs_type type, const void *from) {
  switch (type) {
  case SHS_INT8:
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from)));
  case SHS_UINT8:
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from)));
  case SHS_INT16:
    return _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(_mm_loadu_si128(from)));
  case SHS_UINT16:
    return _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(_mm_loadu_si128(from)));
  case SHS_FLOAT16:
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
  case SHS_BFLOAT16:
    return (__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(from)), 16);
  default:
    return _mm256_loadu_ps(from);
  }
}

TARGET SHS_INLINE __m256 scale(__m256 values, struct shs_scaling by) {
  __m256 products = _mm256_mul_ps(values, _mm256_set1_ps((float)by.scale));
  __m256 sums = _mm256_add_ps(products, _mm256_set1_ps((float)by.bias));
  return _mm256_blendv_ps(sums, _mm256_set1_ps(NAN), _mm256_cmp_ps(sums, sums, _CMP_UNORD_Q));
}

TARGET SHS_INLINE __m256i to_bfloat16(__m256 values) {
  __m256i bits = (__m256i)values;
  __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
  __m256i rounded = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd);
  __m256i quiet = _mm256_or_si256(bits, _mm256_set1_epi32(SHS_FLOAT_QUIET));
  __m256 is_nan = _mm256_cmp_ps(values, values, _CMP_UNORD_Q);
  return _mm256_srli_epi32((__m256i)_mm256_blendv_ps((__m256)rounded, (__m256)quiet, is_nan), 16);
}

TARGET SHS_INLINE __m256i to_small_integer(enum shs_type type, __m256 values) {
  values = _mm256_and_ps(values, _mm256_cmp_ps(values, values, _CMP_ORD_Q));
  values = _mm256_max_ps(values, _mm256_set1_ps((float)shs_integer_min(type)));
  values = _mm256_min_ps(values, _mm256_set1_ps((float)shs_integer_max(type)));
  return _mm256_cvttps_epi32(values);
}

TARGET SHS_INLINE void store(enum shs_type type, void *to, __m256 values) {
  if (type == SHS_FLOAT16) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    return;
  }
  __m256i wide = type == SHS_BFLOAT16 ? to_bfloat16(values) : to_small_integer(type, values);
  __m128i low = _mm256_castsi256_si128(wide), high = _mm256_extracti128_si256(wide, 1);
  bool is_signed = type == SHS_INT8 || type == SHS_INT16;
  __m128i words = is_signed ? _mm_packs_epi32(low, high) : _mm_packus_epi32(low, high);
  if (shs_type_size(type) == 2)
    _mm_storeu_si128(to, words);
  else
    _mm_storel_epi64(to,
                     is_signed ? _mm_packs_epi16(words, words) : _mm_packus_epi16(words, words));
}

TARGET SHS_INLINE void run_vector(enum shs_kernel_step step, enum shs_type type, char *to,
                                  const char *from, size_t i, struct shs_scaling by) {
  if (step == SHS_FROM_FLOAT) {
    __builtin_prefetch(from + i * sizeof(float) + SHS_READ_AHEAD);
    store(type, to + i * shs_type_size(type), load(SHS_FLOAT32, from + i * sizeof(float)));
    return;
  }
  __m256 values = load(type, from + i * shs_type_size(type));
  _mm256_storeu_ps((void *)(to + i * sizeof(float)),
                   step == SHS_TO_SCALED_FLOAT ? scale(values, by) : values);
}

/* Rounds two vectors that have no NaN together, as the upper and lower halves of their elements. */
TARGET SHS_INLINE __m256i pair_to_bfloat16(__m256 first, __m256 second) {
  __m256i split = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
  __m256i a = _mm256_shuffle_epi8((__m256i)first, split);
  __m256i b = _mm256_shuffle_epi8((__m256i)second, split);
  __m256i lower = _mm256_unpacklo_epi64(a, b), upper = _mm256_unpackhi_epi64(a, b);
  /* Round up if the lower half exceeds 0x8000. Setting its last bit when the upper half is odd
   * makes a tie round to even. AVX2 compares only signed values, so the sign bit is flipped
   * first. */
  __m256i tipped = _mm256_or_si256(lower, _mm256_and_si256(upper, _mm256_set1_epi16(1)));
  __m256i centred = _mm256_xor_si256(tipped, _mm256_set1_epi16(INT16_MIN));
  __m256i rounded = _mm256_sub_epi16(upper, _mm256_cmpgt_epi16(centred, _mm256_setzero_si256()));
  return _mm256_permute4x64_epi64(rounded, _MM_SHUFFLE(3, 1, 2, 0));
}

/* Gives how many it did: it leaves the last one or two vectors. */
TARGET SHS_INLINE size_t run_bfloat16_pairs(char *to, const char *from, size_t count) {
  size_t i = 0;
  for (; count - i > PAIR; i += PAIR) {
    const char *floats = from + i * sizeof(float);
    __builtin_prefetch(floats + SHS_READ_AHEAD);
    __m256 first = load(SHS_FLOAT32, floats), second = load(SHS_FLOAT32, floats + sizeof first);
    void *halves = to + i * sizeof(uint16_t);
    if (_mm256_movemask_ps(_mm256_cmp_ps(first, second, _CMP_UNORD_Q)) == 0) {
      _mm256_storeu_si256(halves, pair_to_bfloat16(first, second));
    } else {
      store(SHS_BFLOAT16, halves, first);
      store(SHS_BFLOAT16, to + (i + LANES) * sizeof(uint16_t), second);
    }
  }
  return i;
}

TARGET SHS_INLINE void run(enum shs_kernel_step step, enum shs_type type, void *restrict to,
                           const void *restrict from, size_t count,
                           const struct shs_scaling *scaling) {
  if (!shs_is_float_step(step, type) || count < LANES) {
    shs_step_loop(step, type, to, from, count, scaling);
    return;
  }
  struct shs_scaling by = shs_scaling_of(step, scaling);
  bool has_pairs = step == SHS_FROM_FLOAT && type == SHS_BFLOAT16;
#pragma GCC unroll 2
  for (size_t i = has_pairs ? run_bfloat16_pairs(to, from, count) : 0; i < count - LANES;
       i += LANES)
    run_vector(step, type, to, from, i, by);
  /* The last vector may cover some elements again, which is cheaper than a loop over the rest. */
  run_vector(step, type, to, from, count - LANES, by);
}

SHS_EACH_KERNEL(SHS_DEFINE_KERNEL)

TARGET static void fill(void *to, uint64_t pattern, size_t bytes) {
  shs_fill_loop(to, pattern, bytes);
}

static bool usable(void) {
  /* Older compilers do not know F16C by name. */
  unsigned eax, ebx, ecx, edx;
  return __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
         (ecx & bit_F16C) != 0;
}

const struct shs_kernels shs_avx2_kernels = {
    "avx2", usable, fill, {SHS_EACH_KERNEL(SHS_LIST_KERNEL)}};
#endif
