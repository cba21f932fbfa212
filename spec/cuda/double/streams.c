/* Copies and fills. They wait in a queue until something makes the host wait for them. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "double.h"

/* Only streams that do not wait for the default one, since those are the harder case. */
struct CUstream_st {
  int device;
};

struct place {
  const struct range *range; /* NULL for pageable memory */
  char *bytes;
};

struct work {
  int device;
  cudaStream_t stream;
  struct place to, from; /* a fill has no `from` */
  void *staged;
  int value;
  size_t size;
  struct work *next;
};

static struct work *queue, **queue_end = &queue;

bool has_work_on(const struct range *range) {
  for (const struct work *work = queue; work != NULL; work = work->next)
    if (work->to.range == range || work->from.range == range)
      return true;
  return false;
}

static bool is_lost(struct place place) {
  return place.range != NULL && is_orphaned(place.range);
}

static cudaError_t perform(const struct work *work) {
  if (is_lost(work->to) || is_lost(work->from))
    return cudaErrorIllegalAddress;
  if (work->from.bytes != NULL)
    memcpy(work->to.bytes, work->from.bytes, work->size);
  else
    memset(work->to.bytes, work->value, work->size);
  return cudaSuccess;
}

static int device_of(cudaStream_t stream) {
  return stream != NULL ? stream->device : current_device();
}

static cudaError_t drain(cudaStream_t stream, bool every_stream) {
  cudaError_t error = cudaSuccess;
  for (queue_end = &queue; *queue_end != NULL;) {
    struct work *work = *queue_end;
    if (work->device != device_of(stream) || !(every_stream || work->stream == stream)) {
      queue_end = &work->next;
      continue;
    }
    *queue_end = work->next;
    if (error == cudaSuccess)
      error = perform(work);
    free(work->staged);
    free(work);
  }
  return error;
}

static cudaError_t enqueue(struct work work) {
  work.device = device_of(work.stream);
  if ((*queue_end = malloc(sizeof work)) == NULL)
    abort();
  **queue_end = work;
  queue_end = &(*queue_end)->next;
  return cudaSuccess;
}

/* False for bytes that are only partly in an allocation or a registration. */
static bool locate(const void *pointer, size_t size, struct place *place) {
  const struct range *range = range_over(pointer, size);
  *place = (struct place){range, (char *)pointer};
  if (range == NULL)
    return true;
  size_t offset = (uintptr_t)pointer - (uintptr_t)range->start;
  if (offset > range->size || size > range->size - offset)
    return false;
  if (range->kind == REGISTERED)
    check_pages(range);
  place->bytes = range->bytes + offset;
  return true;
}

static bool on_device(struct place place) {
  return place.range != NULL && place.range->kind != REGISTERED;
}

static void check_copy(const struct work *work, enum cudaMemcpyKind kind) {
  static const enum cudaMemcpyKind kinds[2][2] = {
      {cudaMemcpyHostToHost, cudaMemcpyHostToDevice},
      {cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice}};
  if (kind != cudaMemcpyDefault && kind != kinds[on_device(work->from)][on_device(work->to)])
    violation("the pointers of a copy do not match its direction");
  uintptr_t to = (uintptr_t)work->to.bytes, from = (uintptr_t)work->from.bytes;
  if (to < from + work->size && from < to + work->size)
    violation("the two sides of a copy overlap");
  if (work->to.range != NULL && work->to.range->read_only)
    violation("a copy writes to memory that was registered read-only");
}

/* When a copy returns is set out under "API synchronization behavior" in cuda_runtime_api.h. */
static cudaError_t copy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                        cudaStream_t stream, bool is_async) {
  struct work work = {.stream = stream, .size = size};
  if (size == 0)
    return cudaSuccess;
  if (!locate(to, size, &work.to) || !locate(from, size, &work.from))
    return cudaErrorInvalidValue;
  check_copy(&work, kind);
  if (work.from.range == NULL && on_device(work.to)) {
    if ((work.staged = malloc(size)) == NULL)
      abort();
    work.from.bytes = memcpy(work.staged, from, size);
    return enqueue(work);
  }
  (void)enqueue(work);
  bool touches_host = !on_device(work.to) || !on_device(work.from);
  return work.to.range == NULL || (touches_host && !is_async) ? drain(stream, false) : cudaSuccess;
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind) {
  return CALL(copy(dst, src, count, kind, NULL, false));
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return CALL(copy(dst, src, count, kind, stream, true));
}

static cudaError_t fill(void *to, int value, size_t size, cudaStream_t stream) {
  struct work work = {.stream = stream, .value = value, .size = size};
  if (size == 0)
    return cudaSuccess;
  if (!locate(to, size, &work.to) || !on_device(work.to) ||
      work.to.range->device != device_of(stream))
    return cudaErrorInvalidValue;
  return enqueue(work);
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count) {
  return CALL(fill(devPtr, value, count, NULL));
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
  return CALL(fill(devPtr, value, count, stream));
}

static cudaError_t create_stream(cudaStream_t *stream) {
  if ((*stream = malloc(sizeof **stream)) == NULL)
    abort();
  (*stream)->device = current_device();
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags) {
  return CALL(flags == cudaStreamNonBlocking ? create_stream(pStream) : cudaErrorNotSupported);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return CALL(drain(stream, false));
}

cudaError_t cudaDeviceSynchronize(void) {
  return CALL(drain(NULL, true));
}
