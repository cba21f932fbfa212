/* Compiles only if the library's own declarations agree with the toolkit's headers. */
#include "cuda/cudart.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

#if CUDART_VERSION >= 11010 && CUDART_VERSION < 14000

#define CHECK_LAYOUT(ours, theirs)                                                                 \
  _Static_assert(sizeof(ours) == sizeof(theirs) && _Alignof(ours) == _Alignof(theirs), #theirs);
CHECK_LAYOUT(shs_cudart_error, cudaError_t)
CHECK_LAYOUT(shs_cudart_direction, enum cudaMemcpyKind)
CHECK_LAYOUT(shs_cudart_stream, cudaStream_t)
CHECK_LAYOUT(shs_cudart_handle, cudaIpcMemHandle_t)

#define CHECK_CONSTANT(ours, theirs, value) _Static_assert((theirs) == (value), #theirs);
SHS_CUDART_CONSTANTS(CHECK_CONSTANT)

/* With the layouts known to agree, the toolkit's types can stand in for ours. */
#define shs_cudart_stream cudaStream_t
#define shs_cudart_handle cudaIpcMemHandle_t

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of a type. */
#define CHECK_FUNCTION(result, name, parameters)                                                   \
  _Static_assert(__builtin_types_compatible_p(__typeof__(&name), result(*) parameters), #name);
/* NOLINTEND(bugprone-macro-parentheses) */
SHS_CUDART_FUNCTIONS(CHECK_FUNCTION)
SHS_CUDART_DRIVER_FUNCTIONS(CHECK_FUNCTION)

#if CUDART_VERSION >= 12000
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
SHS_CUDART_OPTIONAL_FUNCTIONS(CHECK_FUNCTION)
#endif

#endif
