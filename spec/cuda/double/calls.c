/* What every call goes through, and the calls about devices and errors. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "double.h"

#define MOST_DEVICES 16
#define MOST_FUNCTIONS 48

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_started, is_forked;
static int visible[MOST_DEVICES], visible_count;
static _Thread_local int current;
static _Thread_local cudaError_t last_error, refused_with;

static struct {
  char function[64];
  long spared;
  cudaError_t error;
} failure;

static struct tally {
  const char *function;
  long calls;
} tallies[MOST_FUNCTIONS];

void violation(const char *rule) {
  (void)fprintf(stderr, "CUDA rule broken: %s\n", rule);
  abort();
}

long setting(const char *name, long otherwise) {
  const char *text = getenv(name);
  return text != NULL ? strtol(text, NULL, 10) : otherwise;
}

static void find_devices(void) {
  long present = setting("DOUBLE_DEVICES", 2);
  const char *list = getenv("CUDA_VISIBLE_DEVICES");
  while (visible_count < MOST_DEVICES) {
    char *end = NULL;
    long device = list != NULL ? strtol(list, &end, 10) : visible_count;
    if ((list != NULL && end == list) || device < 0 || device >= present)
      break;
    visible[visible_count++] = (int)device;
    if (list != NULL)
      list = end + (*end == ',');
  }
}

static struct tally *tally_of(const char *function) {
  struct tally *tally = tallies;
  while (tally->function != NULL && strcmp(tally->function, function) != 0)
    tally++;
  return tally;
}

static cudaError_t planned_failure(const char *function) {
  bool applies = *failure.function == '\0' || strcmp(failure.function, function) == 0;
  if (failure.error == cudaSuccess || !applies || failure.spared-- > 0)
    return cudaSuccess;
  cudaError_t error = failure.error;
  failure.error = cudaSuccess;
  return error;
}

static void note_fork(void) {
  is_forked = true;
}

bool begin_call(const char *function) {
  refused_with = cudaErrorInitializationError;
  if (is_forked)
    return false;
  pthread_mutex_lock(&lock);
  if (!is_started) {
    find_devices();
    pthread_atfork(NULL, NULL, note_fork);
    is_started = true;
  }
  struct tally *tally = tally_of(function);
  *tally = (struct tally){function, tally->calls + 1};
  refused_with = visible_count > 0 ? planned_failure(function) : cudaErrorNoDevice;
  return refused_with == cudaSuccess;
}

cudaError_t refusal(void) {
  return refused_with;
}

cudaError_t end_call(cudaError_t error) {
  if (!is_forked)
    pthread_mutex_unlock(&lock);
  if (error != cudaSuccess)
    last_error = error;
  return error;
}

void double_fail(const char *function, long spared, cudaError_t error) {
  (void)snprintf(failure.function, sizeof failure.function, "%s", function ? function : "");
  failure.spared = spared;
  failure.error = error;
}

bool double_cancel_failure(void) {
  bool pending = failure.error != cudaSuccess;
  failure.error = cudaSuccess;
  return pending;
}

long double_calls(const char *function) {
  return tally_of(function)->calls;
}

int current_device(void) {
  return current;
}

int physical_device(int device) {
  return visible[device];
}

static cudaError_t give(int *result, int value) {
  *result = value;
  return cudaSuccess;
}

static bool is_device(int device) {
  return device >= 0 && device < visible_count;
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion) {
  return give(runtimeVersion, (int)setting("DOUBLE_VERSION", CUDART_VERSION));
}

cudaError_t cudaGetDeviceCount(int *count) {
  /* The runtime remembers it, and has no handler for a fork. */
  return is_forked && visible_count > 0 ? give(count, visible_count)
                                        : CALL(give(count, visible_count));
}

cudaError_t cudaGetDevice(int *device) {
  return CALL(give(device, current));
}

cudaError_t cudaSetDevice(int device) {
  return CALL(is_device(device) ? give(&current, device) : cudaErrorInvalidDevice);
}

static cudaError_t name_bus(char *text, int room, int device) {
  if (!is_device(device))
    return cudaErrorInvalidDevice;
  int length = snprintf(text, (size_t)room, "0000:%02X:00.0", 1 + visible[device]);
  return length < room ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device) {
  return CALL(name_bus(pciBusId, len, device));
}

cudaError_t cudaGetLastError(void) {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

const char *cudaGetErrorName(cudaError_t error) {
#define NAME(code)                                                                                 \
  case code:                                                                                       \
    return #code
  switch (error) {
    NAME(cudaSuccess);
    NAME(cudaErrorInvalidValue);
    NAME(cudaErrorMemoryAllocation);
    NAME(cudaErrorInitializationError);
    NAME(cudaErrorInvalidMemcpyDirection);
    NAME(cudaErrorNoDevice);
    NAME(cudaErrorInvalidDevice);
    NAME(cudaErrorDeviceUninitialized);
    NAME(cudaErrorInvalidResourceHandle);
    NAME(cudaErrorIllegalAddress);
    NAME(cudaErrorHostMemoryAlreadyRegistered);
    NAME(cudaErrorHostMemoryNotRegistered);
    NAME(cudaErrorNotSupported);
  default:
    return "cudaErrorUnknown";
  }
}

const char *cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "the test double refused";
}
