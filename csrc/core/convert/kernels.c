/* Choosing the kernels for this CPU. */
#include "core/convert/kernels.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const struct shs_kernels *const best_first[] = {
#ifdef __x86_64__
    &shs_avx512_kernels,
    &shs_avx2_kernels,
#endif
    &shs_portable_kernels,
    NULL,
};

static const struct shs_kernels *_Atomic selected;

/* With no name, the best one. */
static const struct shs_kernels *find_usable(const char *name) {
  for (const struct shs_kernels *const *set = best_first; *set != NULL; set++) {
    if ((name == NULL || strcmp((*set)->name, name) == 0) && (*set)->usable())
      return *set;
  }
  return NULL;
}

const struct shs_kernels *shs_kernels(void) {
  const struct shs_kernels *kernels = atomic_load_explicit(&selected, memory_order_relaxed);
  if (kernels == NULL) {
    const struct shs_kernels *asked_for = find_usable(getenv("SHSTORE_KERNELS"));
    kernels = asked_for != NULL ? asked_for : find_usable(NULL);
    atomic_store_explicit(&selected, kernels, memory_order_relaxed);
  }
  return kernels;
}

bool shs_kernels_select(const char *name) {
  const struct shs_kernels *kernels = find_usable(name);
  if (kernels != NULL)
    atomic_store_explicit(&selected, kernels, memory_order_relaxed);
  return kernels != NULL;
}
