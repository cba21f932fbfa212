/* The conversion rules, worked out one element at a time and sharing no code with the kernels. */
#ifndef SPEC_C_CONVERT_MODEL_H
#define SPEC_C_CONVERT_MODEL_H

#include "core/convert.h"

/* An element travels in the low bytes of a word. */
uint64_t model_convert(enum shs_type to, enum shs_type from, uint64_t element,
                       const struct shs_scaling *scaling);
/* The element of `type` that `value` rounds, truncates or saturates to. */
uint64_t model_element(enum shs_type type, long double value);

#endif
