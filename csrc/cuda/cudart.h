/* The part of the CUDA runtime's interface that the library uses, the same in versions 11 to 13.
 * It is declared here so that building needs no toolkit. Where there is one, the build compares
 * all of this with its headers: see spec/cuda/declarations.c. */
#ifndef SHS_CUDA_CUDART_H
#define SHS_CUDA_CUDART_H

#include <stddef.h>

typedef unsigned int shs_cudart_error;
typedef unsigned int shs_cudart_direction;
typedef unsigned int shs_cudart_lookup;
typedef void *shs_cudart_stream;
typedef struct {
  char bytes[64];
} shs_cudart_handle;

#define SHS_CUDART_CONSTANTS(X)                                                                    \
  X(SUCCESS, cudaSuccess, 0)                                                                       \
  X(INVALID_VALUE, cudaErrorInvalidValue, 1)                                                       \
  X(OUT_OF_MEMORY, cudaErrorMemoryAllocation, 2)                                                   \
  X(NOT_INITIALIZED, cudaErrorInitializationError, 3)                                              \
  X(STUB_DRIVER, cudaErrorStubLibrary, 34)                                                         \
  X(OLD_DRIVER, cudaErrorInsufficientDriver, 35)                                                   \
  X(NO_DEVICE, cudaErrorNoDevice, 100)                                                             \
  X(BAD_DEVICE, cudaErrorInvalidDevice, 101)                                                       \
  X(ALREADY_PINNED, cudaErrorHostMemoryAlreadyRegistered, 712)                                     \
  X(NOT_PINNED, cudaErrorHostMemoryNotRegistered, 713)                                             \
  X(NOT_SUPPORTED, cudaErrorNotSupported, 801)                                                     \
  X(DRIVER_MISMATCH, cudaErrorSystemDriverMismatch, 803)                                           \
  X(ANY_DIRECTION, cudaMemcpyDefault, 4)                                                           \
  X(LAZY_PEER_ACCESS, cudaIpcMemLazyEnablePeerAccess, 1)                                           \
  X(PIN_PORTABLE, cudaHostRegisterPortable, 1)                                                     \
  X(PIN_READ_ONLY, cudaHostRegisterReadOnly, 8)

#define SHS_CUDART_FUNCTIONS(X)                                                                    \
  X(shs_cudart_error, cudaRuntimeGetVersion, (int *))                                              \
  X(const char *, cudaGetErrorName, (shs_cudart_error))                                            \
  X(const char *, cudaGetErrorString, (shs_cudart_error))                                          \
  X(shs_cudart_error, cudaGetLastError, (void))                                                    \
  X(shs_cudart_error, cudaGetDeviceCount, (int *))                                                 \
  X(shs_cudart_error, cudaGetDevice, (int *))                                                      \
  X(shs_cudart_error, cudaSetDevice, (int))                                                        \
  X(shs_cudart_error, cudaDeviceGetPCIBusId, (char *, int, int))                                   \
  X(shs_cudart_error, cudaDeviceSynchronize, (void))                                               \
  X(shs_cudart_error, cudaStreamSynchronize, (shs_cudart_stream))                                  \
  X(shs_cudart_error, cudaMalloc, (void **, size_t))                                               \
  X(shs_cudart_error, cudaFree, (void *))                                                          \
  X(shs_cudart_error, cudaMemGetInfo, (size_t *, size_t *))                                        \
  X(shs_cudart_error, cudaMemcpy, (void *, const void *, size_t, shs_cudart_direction))            \
  X(shs_cudart_error, cudaMemset, (void *, int, size_t))                                           \
  X(shs_cudart_error, cudaHostRegister, (void *, size_t, unsigned int))                            \
  X(shs_cudart_error, cudaHostUnregister, (void *))                                                \
  X(shs_cudart_error, cudaIpcGetMemHandle, (shs_cudart_handle *, void *))                          \
  X(shs_cudart_error, cudaIpcOpenMemHandle, (void **, shs_cudart_handle, unsigned int))            \
  X(shs_cudart_error, cudaIpcCloseMemHandle, (void *))

/* Absent before 11.3. Version 11 lacks the last argument, which is harmless to pass. */
#define SHS_CUDART_OPTIONAL_FUNCTIONS(X)                                                           \
  X(shs_cudart_error, cudaGetDriverEntryPoint,                                                     \
    (const char *, void **, unsigned long long, shs_cudart_lookup *))

/* Found through cudaGetDriverEntryPoint, since the runtime cannot measure an allocation. */
#define SHS_CUDART_DRIVER_FUNCTIONS(X)                                                             \
  X(unsigned int, cuMemGetAddressRange, (unsigned long long *, size_t *, unsigned long long))

#define SHS_CUDART_CONSTANT(ours, theirs, value) SHS_CUDART_##ours = (value),
enum { SHS_CUDART_CONSTANTS(SHS_CUDART_CONSTANT) };

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are parts of a declaration. */
#define SHS_CUDART_POINTER(result, name, parameters) result(*name) parameters;
struct shs_cudart {
  SHS_CUDART_FUNCTIONS(SHS_CUDART_POINTER)
  SHS_CUDART_OPTIONAL_FUNCTIONS(SHS_CUDART_POINTER)
  SHS_CUDART_DRIVER_FUNCTIONS(SHS_CUDART_POINTER)
};

#endif
