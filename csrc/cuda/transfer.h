/* Copying to, from and within device memory, and filling it. */
#ifndef SHS_CUDA_TRANSFER_H
#define SHS_CUDA_TRANSFER_H

#include "core/memory.h"

extern const struct shs_device_ops shs_cuda_transfers;

#endif
