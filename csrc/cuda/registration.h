/* The ranges of host addresses that the library has page-locked. shs_cuda_lock guards them.
 *
 * Several memories can cover the same addresses: the mappings of one file, or a wrap of part of a
 * storage. The driver refuses both a registration that overlaps another and a copy that is only
 * partly within one, so ranges that overlap are registered together. They are registered to the
 * byte, not the page, which leaves a neighbour on the same page alone. */
#ifndef SHS_CUDA_REGISTRATION_H
#define SHS_CUDA_REGISTRATION_H

#include <stdbool.h>
#include <stddef.h>

#include "cuda/cudart.h"

struct shs_host_range {
  char *start, *end;
  bool is_read_only;
};

/* A failure leaves the other ranges as they were. It is SHS_CUDART_ALREADY_PINNED only if the
 * program has itself registered some of the range. */
shs_cudart_error shs_cuda_register(struct shs_host_range range);
/* Ends one registration of that very range. If the driver refuses, it gives false, and the range
 * stays on record only if its memory `is_staying`. */
bool shs_cuda_unregister(struct shs_host_range range, bool is_staying);
/* Whether the program has registered all of a range itself, as far as its two ends show. */
bool shs_cuda_is_registered_outside(struct shs_host_range range);
/* Whether a device may not write to some of the range. This one takes the lock itself. */
bool shs_cuda_is_registered_read_only(struct shs_host_range range);

#endif
