/* The CUDA runtime's functions, and turning their results into the library's errors. */
#ifndef SHS_CUDA_ERRORS_H
#define SHS_CUDA_ERRORS_H

#include <stdbool.h>

#include "cuda/cudart.h"

#define SHS_CUDA_FORK_ADVICE                                                                       \
  "make the pool or loader with start = \"spawn\", or before CUDA is first used"

/* Filled in once shs_cuda_start has succeeded. */
extern struct shs_cudart shs_cudart;

/* 0 for success. Otherwise a negative errno, with a message that reads "cannot DOING: " and then
 * gives CUDA's name for the error and what to do about it. */
int shs_cuda_check(shs_cudart_error error, const char *doing);
/* The same for a call that shares device memory between processes. */
int shs_cuda_check_ipc(shs_cudart_error error, const char *doing);
/* Whether a call whose failure is not reported has failed. */
bool shs_cuda_failed(shs_cudart_error error);

#endif
