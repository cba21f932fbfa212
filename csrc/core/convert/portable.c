/* The kernels for any CPU, with whatever vectors the compiler may assume: SSE2 or NEON. */
#include "core/convert/loops.h"

#define TARGET
#define run shs_step_loop
SHS_EACH_KERNEL(SHS_DEFINE_KERNEL)

static bool usable(void) {
  return true;
}

static void fill(void *to, uint64_t pattern, size_t bytes) {
  shs_fill_loop(to, pattern, bytes);
}

const struct shs_kernels shs_portable_kernels = {
    "portable", usable, fill, {SHS_EACH_KERNEL(SHS_LIST_KERNEL)}};
