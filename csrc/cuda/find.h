/* Where each system keeps the CUDA runtime. */
#ifndef SHS_CUDA_FIND_H
#define SHS_CUDA_FIND_H

/* The library's file name, for a supported major version. */
const char *shs_cuda_runtime_file(int major);
/* Loads it from the usual places; NULL if it is in none. */
void *shs_cuda_find_runtime(int major);

#endif
