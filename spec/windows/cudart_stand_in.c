/* A CUDA runtime whose one device is host memory, and which has no IPC, as many drivers for Windows
 * have none. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/cudart.h"

#define EXPORT(result, name, parameters) __declspec(dllexport) result name parameters;
SHS_CUDART_FUNCTIONS(EXPORT)

#define SUCCEEDS(name, parameters, work)                                                           \
  shs_cudart_error name parameters {                                                               \
    work;                                                                                          \
    return SHS_CUDART_SUCCESS;                                                                     \
  }

SUCCEEDS(cudaRuntimeGetVersion, (int *version), *version = 12040)
SUCCEEDS(cudaGetLastError, (void), (void)0)
SUCCEEDS(cudaGetDeviceCount, (int *count), *count = 1)
SUCCEEDS(cudaGetDevice, (int *device), *device = 0)
SUCCEEDS(cudaSetDevice, (int device), (void)device)
SUCCEEDS(cudaDeviceGetPCIBusId, (char *id, int room, int device),
         (void)snprintf(id, (size_t)room, "0000:0%d:00.0", device))
SUCCEEDS(cudaDeviceSynchronize, (void), (void)0)
SUCCEEDS(cudaStreamSynchronize, (shs_cudart_stream stream), (void)stream)
SUCCEEDS(cudaMalloc, (void **memory, size_t bytes), *memory = _aligned_malloc(bytes, 512))
SUCCEEDS(cudaFree, (void *memory), _aligned_free(memory))
SUCCEEDS(cudaMemGetInfo, (size_t * spare, size_t *total), *spare = *total = (size_t)1 << 30)
SUCCEEDS(cudaMemcpy, (void *to, const void *from, size_t bytes, shs_cudart_direction direction),
         ((void)direction, memmove(to, from, bytes)))
SUCCEEDS(cudaMemset, (void *to, int byte, size_t bytes), memset(to, byte, bytes))
SUCCEEDS(cudaHostRegister, (void *memory, size_t bytes, unsigned flags),
         ((void)memory, (void)bytes, (void)flags))
SUCCEEDS(cudaHostUnregister, (void *memory), (void)memory)
SUCCEEDS(cudaIpcCloseMemHandle, (void *memory), (void)memory)

const char *cudaGetErrorName(shs_cudart_error error) {
  return error == SHS_CUDART_NOT_SUPPORTED ? "cudaErrorNotSupported" : "cudaErrorUnknown";
}

const char *cudaGetErrorString(shs_cudart_error error) {
  return error == SHS_CUDART_NOT_SUPPORTED ? "operation not supported" : "unknown error";
}

shs_cudart_error cudaIpcGetMemHandle(shs_cudart_handle *handle, void *memory) {
  (void)handle, (void)memory;
  return SHS_CUDART_NOT_SUPPORTED;
}

shs_cudart_error cudaIpcOpenMemHandle(void **memory, shs_cudart_handle handle, unsigned flags) {
  (void)memory, (void)handle, (void)flags;
  return SHS_CUDART_NOT_SUPPORTED;
}
