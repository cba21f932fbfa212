/* Finding a CUDA runtime that works on this machine. */
#ifndef SHS_CUDA_LOAD_H
#define SHS_CUDA_LOAD_H

/* Fills in shs_cudart, and returns the number of devices, which is at least 1. */
int shs_cuda_load(void);

#endif
