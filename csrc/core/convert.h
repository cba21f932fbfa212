/* Converting and filling host elements. Every CPU gives the same bits. Pointers need
 * no alignment. */
#ifndef SHS_CORE_CONVERT_H
#define SHS_CORE_CONVERT_H

#include "core/types.h"
#include "os/system.h"

#define SHS_MOST_PREFETCHED 1024 /* bytes */
/* No core has this much cache to itself. */
#define SHS_BEYOND_CACHE ((size_t)32 << 20)

struct shs_scaling {
  double scale, bias;
};

/* Floats round to nearest even; integers truncate, saturate and turn NaN into 0. With `scaling`
 * NULL there is no arithmetic. The two ranges must not overlap. */
void shs_convert(void *to, enum shs_type to_type, const void *from, enum shs_type from_type,
                 size_t count, const struct shs_scaling *scaling);
/* The same, for a destination that would leave the cache before anything reads it. */
void shs_convert_past_cache(void *to, enum shs_type to_type, const void *from,
                            enum shs_type from_type, size_t count,
                            const struct shs_scaling *scaling);
/* Converts row `rows[k]` of `from` into row `k` of `to`, fetching later rows meanwhile. Rows have
 * `row_length` elements and count from 0. The caller has checked them, and they cannot change. */
void shs_gather(void *to, enum shs_type to_type, const void *from, enum shs_type from_type,
                size_t row_length, const int64_t *rows, size_t row_count,
                const struct shs_scaling *scaling);

/* Asks for the start of a row all at once. The CPU notices by itself that a long one goes on. Any
 * address will do, since prefetching cannot fault. */
static inline __attribute__((always_inline)) void shs_prefetch_row(uintptr_t row, size_t bytes) {
  uintptr_t end = row + (bytes < SHS_MOST_PREFETCHED ? bytes : SHS_MOST_PREFETCHED);
  for (uintptr_t line = row - row % SHS_CACHE_LINE; line < end; line += SHS_CACHE_LINE)
    __builtin_prefetch((const void *)line);
}

/* Repeats the `size` bytes (1, 2, 4 or 8) at `element`. */
void shs_fill(void *to, const void *element, size_t size, size_t count);
void shs_swap_bytes(void *data, size_t size, size_t count);
/* Turns every byte that is not 0 into 1. */
void shs_normalize_booleans(void *data, size_t count);

/* Single values of the 16-bit floats, with one rounding. */
double shs_float16_to_double(uint16_t bits);
double shs_bfloat16_to_double(uint16_t bits);
uint16_t shs_float16_from_double(double value);
uint16_t shs_bfloat16_from_double(double value);

#endif
