#include "core/types/scalar.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/convert.h"

struct shs_scalar shs_scalar_load(const void *element, enum shs_type type) {
  const struct shs_type_info *info = &shs_types[type];
  struct shs_scalar scalar = {.type = info->is_float ? SHS_FLOAT64
                                                     : (info->is_signed ? SHS_INT64 : SHS_UINT64)};
  shs_convert(&scalar.as, scalar.type, element, type, 1, NULL);
  return scalar;
}

/* Makes an integer of a float; false for NaN and for what needs more than 64 bits. */
static bool truncate_float(struct shs_scalar *scalar) {
  double value = scalar->as.float64;
  if (value >= -0x1p63 && value < 0x1p63)
    *scalar = (struct shs_scalar){SHS_INT64, {.int64 = (int64_t)value}};
  else if (value > 0 && value < 0x1p64)
    *scalar = (struct shs_scalar){SHS_UINT64, {.uint64 = (uint64_t)value}};
  return scalar->type != SHS_FLOAT64;
}

static bool integer_fits(struct shs_scalar scalar, const struct shs_type_info *info) {
  uint64_t max = UINT64_MAX >> (64 - 8 * info->size + info->is_signed);
  if (scalar.type == SHS_INT64 && scalar.as.int64 < 0)
    return info->is_signed && ~scalar.as.uint64 <= max;
  return scalar.as.uint64 <= max;
}

bool shs_scalar_store(struct shs_scalar scalar, void *element, enum shs_type type) {
  const struct shs_type_info *info = &shs_types[type];
  if (info->is_float) {
    shs_convert(element, type, &scalar.as, scalar.type, 1, NULL);
    return true;
  }
  if ((scalar.type == SHS_FLOAT64 && !truncate_float(&scalar)) || !integer_fits(scalar, info))
    return false;
  memcpy(element, &scalar.as, info->size); /* the low bytes come first */
  return true;
}

void shs_scalar_format(struct shs_scalar scalar, int digits, char *text, size_t room) {
  if (scalar.type == SHS_INT64)
    (void)snprintf(text, room, "%" PRId64, scalar.as.int64);
  else if (scalar.type == SHS_UINT64)
    (void)snprintf(text, room, "%" PRIu64, scalar.as.uint64);
  else
    (void)snprintf(text, room, "%.*g", digits, isnan(scalar.as.float64) ? NAN : scalar.as.float64);
}
