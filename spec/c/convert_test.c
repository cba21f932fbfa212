#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "check.h"
#include "convert_model.h"
#include "core/convert/loops.h"

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])
#define ROOM ((size_t)1 << 20)
#define SAMPLES 65536
#define UNTOUCHED 0xa5

static const struct shs_scaling *const scalings[] = {
    NULL,
    &(const struct shs_scaling){1.0 / 255, -0.2860}, /* a fused multiply-add would show here */
    &(const struct shs_scaling){-1e30, 0},
    &(const struct shs_scaling){INFINITY, -INFINITY},
    &(const struct shs_scaling){-NAN, NAN},
};

static const char *kernels;
static uint8_t *source, *actual, *expected;

static void start_with(const char *name) {
  if (!shs_kernels_select(name)) {
    (void)fputs(name, stderr);
    check_pending(" kernels cannot run on this CPU");
  }
  kernels = name;
  source = check_fenced_memory(ROOM);
  expected = check_fenced_memory(ROOM);
  actual = check_fenced_memory(ROOM);
}

static uint64_t random_bits(void) {
  static uint64_t state = 1;
  state ^= state << 13;
  state ^= state >> 7;
  state ^= state << 17;
  return state;
}

static uint64_t get(enum shs_type type, const uint8_t *array, size_t i) {
  uint64_t element = 0;
  memcpy(&element, array + i * shs_types[type].size, shs_types[type].size);
  return element;
}

/* A value at which some type's rounding or range changes: a power of two, or a tie of some float.
 */
static long double boundary(size_t i) {
  static const int precisions[] = {1, 2, 3, 9, 12, 25, 54};
  int precision = precisions[random_bits() % COUNT_OF(precisions)];
  uint64_t significand = (i % 5 == 0 ? UINT64_MAX : random_bits()) | UINT64_C(1) << 63;
  significand = significand >> (64 - precision) | 1;
  int exponent = i % 2 == 0 ? (int)(random_bits() % 66) : (int)(random_bits() % 290) - 155;
  return ldexpl(significand, exponent - precision + 1) * (random_bits() % 3 == 0 ? -1 : 1);
}

/* Every value of a narrow type. For the others, boundaries with their neighbours, and noise. */
static size_t make_samples(enum shs_type type) {
  static const long double specials[] = {0.0L, -0.0L, INFINITY, -INFINITY, NAN};
  size_t size = shs_types[type].size, count = size == 1 ? 256 : SAMPLES;
  for (size_t i = 0; i < count; i++) {
    uint64_t element = i;
    if (size > 2 && i < 3 * COUNT_OF(specials))
      element = model_element(type, specials[i / 3]) + i % 3 - 1;
    else if (size > 2)
      element = i % 7 == 0 ? random_bits() : model_element(type, boundary(i)) + i % 3 - 1;
    memcpy(source + i * size, &element, size);
  }
  return count;
}

static void expect(enum shs_type to, enum shs_type from, size_t scaling, uint64_t input,
                   uint64_t output, uint64_t wanted) {
  if (output == wanted)
    return;
  (void)fprintf(stderr,
                "%s 0x%" PRIx64 " to %s with scaling %zu gave 0x%" PRIx64 ", not 0x%" PRIx64 "\n",
                shs_types[from].name, input, shs_types[to].name, scaling, output, wanted);
  exit(1);
}

static void follows_model(enum shs_type to, enum shs_type from, size_t scaling, size_t count) {
  shs_convert(actual, to, source, from, count, scalings[scaling]);
  /* The model is slow, and scaling adds no boundaries of its own. */
  for (size_t i = 0; i < count; i += scaling == 0 || i < 256 ? 1 : 37) {
    uint64_t input = get(from, source, i);
    expect(to, from, scaling, input, get(to, actual, i),
           model_convert(to, from, input, scalings[scaling]));
  }
}

static void matches_portable(enum shs_type to, enum shs_type from, size_t scaling, size_t count) {
  shs_kernels_select("portable");
  shs_convert(expected, to, source, from, count, scalings[scaling]);
  shs_kernels_select(kernels);
  shs_convert(actual, to, source, from, count, scalings[scaling]);
  if (memcmp(actual, expected, count * shs_types[to].size) == 0)
    return;
  for (size_t i = 0; i < count; i++)
    expect(to, from, scaling, get(from, source, i), get(to, actual, i), get(to, expected, i));
}

/* `actual` has the first `bytes` of `expected` at `offset`, and nothing beside them was written. */
static void expect_exactly(const char *what, size_t offset, size_t bytes) {
  bool same = memcmp(actual + offset, expected, bytes) == 0;
  for (size_t i = 0; i < 64; i++)
    same =
        same && actual[offset + bytes + i] == UNTOUCHED && (i >= offset || actual[i] == UNTOUCHED);
  if (!same) {
    (void)fprintf(stderr, "%s: wrong for %zu bytes at offset %zu\n", what, bytes, offset);
    exit(1);
  }
  memset(actual + offset, UNTOUCHED, bytes);
}

static void fits_any_length(enum shs_type to, enum shs_type from, size_t scaling, size_t count) {
  if (scaling > 1)
    return;
  char what[64];
  (void)snprintf(what, sizeof what, "%s to %s", shs_types[from].name, shs_types[to].name);
  shs_convert(expected, to, source, from, count > 2048 ? count : 2048, scalings[scaling]);
  for (size_t length = 0; length < 1100; length += length < 140 || length % 512 < 2 ? 1 : 31) {
    size_t bytes = length * shs_types[from].size;
    for (size_t offset = 0; offset < 64; offset += length < 36 ? 1 : 21) {
      /* At offset 0 the source ends at a fence. */
      uint8_t *moved = memcpy(source + ROOM - bytes - offset * 5 % 64, source, bytes);
      shs_convert(actual + offset, to, moved, from, length, scalings[scaling]);
      expect_exactly(what, offset, length * shs_types[to].size);
    }
  }
}

static void goes_past_cache(enum shs_type to, enum shs_type from, size_t scaling, size_t count) {
  static const size_t lengths[] = {0, 1, 7, 63, 64, 129, 1023, 1024, 1087, 1088, 3000};
  (void)count;
  for (size_t n = 0; scaling < 2 && n < COUNT_OF(lengths); n++) {
    size_t length = lengths[n], bytes = length * shs_types[from].size;
    uint8_t *fenced = memcpy(source + ROOM - bytes, source, bytes);
    shs_convert(expected, to, fenced, from, length, scalings[scaling]);
    for (size_t offset = 0; offset < 64; offset += offset < 8 ? 1 : 8) {
      shs_convert_past_cache(actual + offset, to, fenced, from, length, scalings[scaling]);
      expect_exactly("past the cache", offset, length * shs_types[to].size);
    }
  }
}

static void gathers_rows(enum shs_type to, enum shs_type from, size_t scaling, size_t count) {
  static const size_t row_lengths[] = {0, 1, 3, 4, 16, 100, 784, 2500};
  int64_t *rows = (int64_t *)(source + ROOM); /* the list ends at a fence */
  (void)count;
  for (size_t n = 0; scaling < 2 && n < COUNT_OF(row_lengths); n++) {
    size_t length = row_lengths[n], row_count = random_bits() % (length < 50 ? 300 : 40);
    size_t to_stride = length * shs_types[to].size, from_stride = length * shs_types[from].size;
    int64_t *list = rows - row_count;
    for (size_t k = 0; k < row_count; k++) {
      list[k] = (int64_t)(random_bits() % 20);
      shs_convert(expected + k * to_stride, to, source + list[k] * from_stride, from, length,
                  scalings[scaling]);
    }
    shs_gather(actual, to, source, from, length, list, row_count, scalings[scaling]);
    expect_exactly("gather", 0, row_count * to_stride);
  }
}

static void for_each_pair(void (*check)(enum shs_type, enum shs_type, size_t, size_t)) {
  memset(actual, UNTOUCHED, ROOM);
  for (enum shs_type from = 0; from < SHS_TYPE_COUNT; from++) {
    size_t count = make_samples(from);
    for (enum shs_type to = 0; to < SHS_TYPE_COUNT; to++) {
      for (size_t scaling = 0; scaling < COUNT_OF(scalings); scaling++)
        check(to, from, scaling, count);
    }
  }
}

static void fills_with(const uint8_t *element, size_t size) {
  for (size_t i = 0; i < ROOM; i++)
    expected[i] = element[i % size];
  for (size_t count = 0; count * size < ROOM - 128; count += count < 300 ? 1 : count) {
    for (size_t offset = 0; offset < 64; offset += count < 300 ? 1 : 9) {
      shs_fill(actual + offset, element, size, count);
      expect_exactly("fill", offset, count * size);
    }
  }
}

static void fills(void) {
  memset(actual, UNTOUCHED, ROOM);
  for (size_t size = 1; size <= 8; size *= 2) {
    fills_with((const uint8_t[]){1, 2, 3, 4, 5, 6, 7, 8}, size);
    fills_with((const uint8_t[]){7, 7, 7, 7, 7, 7, 7, 0}, size);
  }
}

TEST(single_values_follow_the_model) {
  start_with("portable");
  size_t count = make_samples(SHS_FLOAT64);
  for (size_t i = 0; i < count; i++) {
    uint64_t bits = get(SHS_FLOAT64, source, i);
    double value = SHS_ELEMENT(double, source, i);
    double wide[] = {shs_float16_to_double((uint16_t)i), shs_bfloat16_to_double((uint16_t)i)};
    uint16_t narrow[] = {shs_float16_from_double(value), shs_bfloat16_from_double(value)};
    for (enum shs_type type = SHS_FLOAT16; type <= SHS_BFLOAT16; type++) {
      expect(type, SHS_FLOAT64, 0, bits, narrow[type - SHS_FLOAT16],
             model_convert(type, SHS_FLOAT64, bits, NULL));
      expect(SHS_FLOAT64, type, 0, i, SHS_ELEMENT(uint64_t, wide, type - SHS_FLOAT16),
             model_convert(SHS_FLOAT64, type, i, NULL));
    }
  }
}

TEST(the_portable_kernels_follow_the_model_for_every_pair_of_types) {
  start_with("portable");
  for_each_pair(follows_model);
}

TEST(the_portable_kernels_take_any_length_and_alignment) {
  start_with("portable");
  for_each_pair(fits_any_length);
  fills();
}

TEST(converting_past_the_cache_gives_the_same_bits_at_any_length_and_alignment) {
  start_with("portable");
  for_each_pair(goes_past_cache);
}

TEST(the_avx2_kernels_give_the_portable_bits_at_any_length_and_alignment) {
  start_with("avx2");
  for_each_pair(matches_portable);
  for_each_pair(fits_any_length);
  fills();
}

TEST(the_avx512_kernels_give_the_portable_bits_at_any_length_and_alignment) {
  start_with("avx512");
  for_each_pair(matches_portable);
  for_each_pair(fits_any_length);
  fills();
}

TEST(the_environment_can_choose_the_kernels) {
  static char setting[] = "SHSTORE_KERNELS=portable";
  CHECK(putenv(setting) == 0);
  CHECK(shs_kernels() == &shs_portable_kernels);
}

TEST(gathering_is_converting_row_by_row) {
  start_with(shs_kernels()->name);
  for_each_pair(gathers_rows);
}
