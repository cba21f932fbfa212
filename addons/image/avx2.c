/* Resizing widens two pixels' bytes side by side, for one instruction to weigh and add them. */
#include "kernels.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#define INLINE inline __attribute__((always_inline))
#define AVX2 __attribute__((target("avx2")))

static AVX2 inline __m256i half(void) {
  return _mm256_set1_epi32(1 << (WEIGHT_BITS - 1));
}

static AVX2 inline __m256i add_weighted(__m256i sums, __m256i pairs, __m256i weights) {
  return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, weights));
}

static AVX2 inline __m256i to_words(__m256i first, __m256i second) {
  return _mm256_packs_epi32(_mm256_srai_epi32(first, WEIGHT_BITS),
                            _mm256_srai_epi32(second, WEIGHT_BITS));
}

static AVX2 INLINE void blend_by(uint8_t *restrict to, const uint8_t *const *restrict rows,
                                 const int16_t *restrict weights, int count, size_t bytes) {
  const __m256i zero = _mm256_setzero_si256();
  for (size_t x = 0; x < bytes; x += sizeof(__m256i)) {
    __m256i a = half(), b = a, c = a, d = a;
#pragma GCC unroll 2
    for (int row = 0; row < count; row += 2) {
      int32_t two_weights;
      memcpy(&two_weights, weights + row, sizeof two_weights);
      __m256i weight = _mm256_set1_epi32(two_weights);
      __m256i upper = _mm256_loadu_si256((const void *)(rows[row] + x));
      __m256i lower = _mm256_loadu_si256((const void *)(rows[row + 1] + x));
      __m256i low = _mm256_unpacklo_epi8(upper, lower), high = _mm256_unpackhi_epi8(upper, lower);
      a = add_weighted(a, _mm256_unpacklo_epi8(low, zero), weight);
      b = add_weighted(b, _mm256_unpackhi_epi8(low, zero), weight);
      c = add_weighted(c, _mm256_unpacklo_epi8(high, zero), weight);
      d = add_weighted(d, _mm256_unpackhi_epi8(high, zero), weight);
    }
    _mm256_storeu_si256((void *)(to + x), _mm256_packus_epi16(to_words(a, b), to_words(c, d)));
  }
}

/* A constant count lets the rows and weights stay in registers. */
static AVX2 void blend_rows(uint8_t *restrict to, const uint8_t *const *restrict rows,
                            const int16_t *restrict weights, int count, size_t bytes) {
  if (count <= 2)
    blend_by(to, rows, weights, 2, bytes);
  else if (count <= 4)
    blend_by(to, rows, weights, 4, bytes);
  else
    blend_by(to, rows, weights, count, bytes);
}

/* A shuffle that gives each channel of pixels `first` and `first + 1` as a pair of words. */
static AVX2 inline __m256i pair_shuffle(int first, int channels) {
  uint32_t pair = 0x80008000 | (uint32_t)((first + 1) * channels << 16 | first * channels);
  return _mm256_add_epi8(_mm256_set1_epi32((int32_t)pair),
                         _mm256_setr_epi16(0, 0, 1, 1, 2, 2, 3, 3, 0, 0, 1, 1, 2, 2, 3, 3));
}

/* Adds four taps to each of two results. `weights` has theirs in the low half of each lane. */
static AVX2 inline __m256i add_taps(__m256i sums, const uint8_t *left, const uint8_t *right,
                                    __m256i weights, const __m256i shuffles[2]) {
  __m256i pixels = _mm256_loadu2_m128i((const void *)right, (const void *)left);
  sums = add_weighted(sums, _mm256_shuffle_epi8(pixels, shuffles[0]),
                      _mm256_shuffle_epi32(weights, 0x00));
  return add_weighted(sums, _mm256_shuffle_epi8(pixels, shuffles[1]),
                      _mm256_shuffle_epi32(weights, 0x55));
}

static AVX2 inline __m128i load_two_groups(const int16_t *weights, ptrdiff_t taps) {
  return _mm_unpacklo_epi64(_mm_loadu_si64(weights), _mm_loadu_si64(weights + taps));
}

/* The weights of a group of taps, for one result in each half of a lane. */
static AVX2 inline __m256i load_weights(const int16_t *weights, ptrdiff_t taps) {
  if (taps == FILTER_GROUP)
    return _mm256_loadu_si256((const void *)weights);
  return _mm256_setr_m128i(load_two_groups(weights, taps),
                           load_two_groups(weights + 2 * taps, taps));
}

static AVX2 INLINE void resize_by(struct pixel *to, const uint8_t *from, ptrdiff_t channels,
                                  struct filter filter, ptrdiff_t taps) {
  const __m256i shuffles[] = {pair_shuffle(0, (int)channels), pair_shuffle(2, (int)channels)};
  for (ptrdiff_t x = 0; x < filter.count; x += FILTER_GROUP) {
    const int *starts = filter.starts + x;
    __m256i even = half(), odd = even;
    for (ptrdiff_t tap = 0; tap < taps; tap += FILTER_GROUP) {
      const uint8_t *at = from + tap * channels;
      __m256i weights = load_weights(filter.weights + x * taps + tap, taps);
      even =
          add_taps(even, at + starts[0] * channels, at + starts[2] * channels, weights, shuffles);
      odd = add_taps(odd, at + starts[1] * channels, at + starts[3] * channels,
                     _mm256_unpackhi_epi64(weights, weights), shuffles);
    }
    __m256i words = to_words(even, odd);
    _mm_storeu_si128((void *)(to + x), _mm_packus_epi16(_mm256_castsi256_si128(words),
                                                        _mm256_extracti128_si256(words, 1)));
  }
}

/* Colour that shrinks by half or less is the common case, and gains from constants. */
static AVX2 void resize_row(struct pixel *to, const uint8_t *from, int channels,
                            const struct filter *filter) {
  if (channels == 3 && filter->taps == FILTER_GROUP)
    resize_by(to, from, 3, *filter, FILTER_GROUP);
  else
    resize_by(to, from, channels, *filter, filter->taps);
}

static AVX2 void scale_channel(char *to, const struct pixel *from, size_t count, int channel,
                               struct scaling scaling) {
  const __m128i pick = _mm_add_epi8(_mm_set1_epi32(~0xFF | channel), _mm_setr_epi32(0, 4, 8, 12));
  const __m256d scale = _mm256_set1_pd(scaling.scale), bias = _mm256_set1_pd(scaling.bias);
  for (size_t x = 0; x < count; x += FILTER_GROUP) {
    /* A last group that would be short overlaps the one before. */
    size_t first = x + FILTER_GROUP <= count ? x : count - FILTER_GROUP;
    __m128i levels = _mm_shuffle_epi8(_mm_loadu_si128((const void *)(from + first)), pick);
    __m256d values = _mm256_add_pd(_mm256_mul_pd(_mm256_cvtepi32_pd(levels), scale), bias);
    _mm_storeu_ps((void *)(to + first * sizeof(float)), _mm256_cvtpd_ps(values));
  }
}

const struct kernels avx2_kernels = {"avx2", blend_rows, resize_row, scale_channel};
#endif
