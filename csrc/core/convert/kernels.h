/* The loops behind core/convert.h.
 *
 * A conversion takes at most two steps: from the source type into a working type (float, double or
 * int64_t), and from there to the destination. So a set has a kernel for each step and type rather
 * than for each pair of types. There is a set for each instruction set, and all give the
 * same bits. */
#ifndef SHS_CORE_CONVERT_KERNELS_H
#define SHS_CORE_CONVERT_KERNELS_H

#include "core/convert.h"

enum shs_kernel_step {
  SHS_TO_FLOAT,
  SHS_TO_ODD_FLOAT, /* on the way to a 16-bit float, so that the two steps round only once */
  SHS_TO_SCALED_FLOAT,
  SHS_FROM_FLOAT,
  SHS_TO_DOUBLE,
  SHS_TO_SCALED_DOUBLE,
  SHS_FROM_DOUBLE,
  SHS_TO_INTEGER,
  SHS_FROM_INTEGER,
  SHS_KERNEL_STEP_COUNT
};

typedef void shs_kernel(void *restrict to, const void *restrict from, size_t count,
                        const struct shs_scaling *scaling);

struct shs_kernels {
  const char *name;
  bool (*usable)(void);
  /* Repeats the eight bytes of `pattern`; the last repeat may be cut short. */
  void (*fill)(void *to, uint64_t pattern, size_t bytes);
  shs_kernel *steps[SHS_KERNEL_STEP_COUNT][SHS_TYPE_COUNT];
};

extern const struct shs_kernels shs_portable_kernels, shs_avx2_kernels, shs_avx512_kernels;

/* The best set that this CPU can run, unless SHSTORE_KERNELS names another that it can. */
const struct shs_kernels *shs_kernels(void);
/* For tests: switches to the named set, unless this CPU cannot run it. */
bool shs_kernels_select(const char *name);

/* Calls X(step, type) for each kernel that some conversion uses. */
/* clang-format off */
#define SHS_EACH_SMALL_INTEGER(X, step) \
  X(step, SHS_INT8) X(step, SHS_UINT8) X(step, SHS_INT16) X(step, SHS_UINT16)
#define SHS_EACH_LARGE_INTEGER(X, step) \
  X(step, SHS_INT32) X(step, SHS_UINT32) X(step, SHS_INT64) X(step, SHS_UINT64)
#define SHS_EACH_INTEGER(X, step) SHS_EACH_SMALL_INTEGER(X, step) SHS_EACH_LARGE_INTEGER(X, step)
#define SHS_EACH_HALF(X, step) X(step, SHS_FLOAT16) X(step, SHS_BFLOAT16)
#define SHS_EACH_TYPE(X, step) \
  SHS_EACH_INTEGER(X, step) SHS_EACH_HALF(X, step) X(step, SHS_FLOAT32) X(step, SHS_FLOAT64)
#define SHS_EACH_KERNEL(X) \
  SHS_EACH_TYPE(X, SHS_TO_FLOAT) \
  SHS_EACH_LARGE_INTEGER(X, SHS_TO_ODD_FLOAT) X(SHS_TO_ODD_FLOAT, SHS_FLOAT64) \
  SHS_EACH_TYPE(X, SHS_TO_SCALED_FLOAT) \
  SHS_EACH_INTEGER(X, SHS_FROM_FLOAT) SHS_EACH_HALF(X, SHS_FROM_FLOAT) \
  SHS_EACH_TYPE(X, SHS_TO_DOUBLE) \
  SHS_EACH_TYPE(X, SHS_TO_SCALED_DOUBLE) \
  SHS_EACH_INTEGER(X, SHS_FROM_DOUBLE) \
  SHS_EACH_INTEGER(X, SHS_TO_INTEGER) \
  SHS_EACH_INTEGER(X, SHS_FROM_INTEGER)
/* clang-format on */

/* A set defines TARGET, the attributes of its functions, and one inline function `run` of a step
 * and a type. SHS_EACH_KERNEL(SHS_DEFINE_KERNEL) has the compiler specialise it for each. */
#define SHS_DEFINE_KERNEL(step, type)                                                              \
  TARGET static void step##_##type(void *restrict to, const void *restrict from, size_t count,     \
                                   const struct shs_scaling *scaling) {                            \
    run(step, type, to, from, count, scaling);                                                     \
  }
#define SHS_LIST_KERNEL(step, type) [step][type] = step##_##type,

#endif
