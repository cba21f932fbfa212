/* Choosing the kernels for this CPU. */
#include "core/kernels.h"

#include <stdatomic.h>
#include <string.h>

static const struct shs_kernels *const best_first[] = {
#ifdef __x86_64__
    &shs_avx512_kernels,
    &shs_avx2_kernels,
#endif
    &shs_portable_kernels,
};

static const struct shs_kernels *_Atomic selected;

const struct shs_kernels *shs_kernels(void) {
  const struct shs_kernels *kernels = atomic_load_explicit(&selected, memory_order_relaxed);
  for (size_t i = 0; kernels == NULL; i++) {
    if (shs_kernels_select(best_first[i]->name))
      kernels = best_first[i];
  }
  return kernels;
}

bool shs_kernels_select(const char *name) {
  for (size_t i = 0; i < sizeof best_first / sizeof best_first[0]; i++) {
    if (strcmp(best_first[i]->name, name) == 0 && best_first[i]->usable()) {
      atomic_store_explicit(&selected, best_first[i], memory_order_relaxed);
      return true;
    }
  }
  return false;
}
