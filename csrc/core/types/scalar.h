/* Single values on their way into and out of elements. Integers never pass through a double. */
#ifndef SHS_CORE_TYPES_SCALAR_H
#define SHS_CORE_TYPES_SCALAR_H

#include "core/types.h"

/* Numbers are exact up to here. */
#define SHS_MAX_EXACT (INT64_C(1) << 53)

struct shs_scalar {
  enum shs_type type; /* SHS_FLOAT64, SHS_INT64 or SHS_UINT64 */
  union {
    double float64;
    int64_t int64;
    uint64_t uint64;
  } as;
};

struct shs_scalar shs_scalar_load(const void *element, enum shs_type type);
/* Rounds or truncates. False, with nothing written, if an integer type cannot hold the value. */
bool shs_scalar_store(struct shs_scalar scalar, void *element, enum shs_type type);
/* An integer in full; a float to that many significant `digits`. */
void shs_scalar_format(struct shs_scalar scalar, int digits, char *text, size_t room);

#endif
