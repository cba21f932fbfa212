#include "cuda/transfer.h"

#include "core/base/error.h"
#include "core/convert.h"
#include "cuda/region.h"
#include "cuda/registration.h"
#include "os/system.h"

/* How much of a fill is made on the host, and how much an overlapping copy stages at a time. */
#define PATTERN_BYTES ((size_t)16 << 10)
#define STAGING_BYTES ((size_t)16 << 20)

static size_t least(size_t a, size_t b) {
  return a < b ? a : b;
}

/* Everything is queued on the current device's default stream, which keeps it in order. */
static int queue_copy(void *to, const void *from, size_t bytes) {
  return shs_cuda_check(shs_cudart.cudaMemcpy(to, from, bytes, SHS_CUDART_ANY_DIRECTION),
                        "copy device memory");
}

/* cudaMemcpy and cudaMemset may return before the bytes have arrived. The wait follows a failure
 * too, for the steps queued before it, and a failed wait is tried again for the whole device. */
static int finish(int status) {
  shs_cudart_error error = shs_cudart.cudaStreamSynchronize(NULL);
  if (shs_cuda_failed(error))
    (void)shs_cuda_failed(shs_cudart.cudaDeviceSynchronize());
  return status < 0 ? status : shs_cuda_check(error, "finish a transfer to the device");
}

/* CUDA has no memmove. Pieces go through a staging chunk, in an order that overwrites only what
 * has been read. */
static int move(int device, char *to, const char *from, size_t bytes) {
  struct shs_cuda_chunk *chunk;
  int status = shs_cuda_allocate(device, least(bytes, STAGING_BYTES), &chunk);
  if (status < 0)
    return status;
  char *staging = chunk->block->base + chunk->offset;
  for (size_t done = 0; status == 0 && done < bytes; done += STAGING_BYTES) {
    size_t piece = least(bytes - done, STAGING_BYTES);
    size_t at = to < from ? done : bytes - done - piece;
    status = queue_copy(staging, from + at, piece);
    if (status == 0)
      status = queue_copy(to + at, staging, piece);
  }
  status = finish(status);
  shs_cuda_free(chunk, status < 0);
  return status;
}

/* For host memory that the driver will not copy directly. */
static int copy_through_buffer(char *to, const char *from, size_t bytes, bool is_to_host) {
  char *buffer = shs_os_alloc(least(bytes, STAGING_BYTES));
  if (buffer == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot stage a copy of device memory");
  int status = 0;
  for (size_t done = 0; status == 0 && done < bytes; done += STAGING_BYTES) {
    size_t piece = least(bytes - done, STAGING_BYTES);
    if (is_to_host)
      status = finish(queue_copy(buffer, from + done, piece));
    else
      status = finish(queue_copy(to + done, memcpy(buffer, from + done, piece), piece));
    if (is_to_host && status == 0)
      memcpy(to + done, buffer, piece);
  }
  shs_os_free(buffer);
  return status;
}

/* Another memory, or the program, may have page-locked part of the host's side. */
static int copy_with_host(char *to, const char *from, size_t bytes, bool is_to_host) {
  if (is_to_host &&
      shs_cuda_is_registered_read_only((struct shs_host_range){to, to + bytes, false}))
    return copy_through_buffer(to, from, bytes, true);
  shs_cudart_error error = shs_cudart.cudaMemcpy(to, from, bytes, SHS_CUDART_ANY_DIRECTION);
  int status = shs_cuda_check(error, "copy device memory");
  return error == SHS_CUDART_INVALID_VALUE ? copy_through_buffer(to, from, bytes, is_to_host)
                                           : finish(status);
}

static bool overlap(const void *a, const void *b, size_t bytes) {
  return (uintptr_t)a < (uintptr_t)b + bytes && (uintptr_t)b < (uintptr_t)a + bytes;
}

static int copy(struct shs_memory *to_memory, void *to, struct shs_memory *from_memory,
                const void *from, size_t bytes) {
  int status = from_memory != NULL ? shs_cuda_region_prepare(from_memory) : 0;
  if (status == 0 && to_memory != NULL && to_memory != from_memory)
    status = shs_cuda_region_prepare(to_memory);
  const struct shs_memory *leader = to_memory != NULL ? to_memory : from_memory;
  if (status < 0 || bytes == 0 || to == from || leader == NULL)
    return status;
  int previous = shs_cuda_enter(leader->device);
  if (previous < 0)
    return previous;
  if (to_memory == NULL || from_memory == NULL)
    status = copy_with_host(to, from, bytes, to_memory == NULL);
  else if (overlap(to, from, bytes))
    status = move(leader->device, to, from, bytes);
  else
    status = finish(queue_copy(to, from, bytes));
  return shs_cuda_leave(leader->device, previous, status);
}

/* Without a kernel, CUDA sets only bytes. So a pattern is sent, and doubled on the device. */
static int queue_fill(char *to, const unsigned char *element, size_t size, size_t bytes) {
  if (memcmp(element, element + 1, size - 1) == 0)
    return shs_cuda_check(shs_cudart.cudaMemset(to, *element, bytes), "fill device memory");
  char pattern[PATTERN_BYTES];
  size_t done = least(bytes, sizeof pattern);
  shs_fill(pattern, element, size, done / size);
  int status = queue_copy(to, pattern, done);
  for (; status == 0 && done < bytes; done *= 2)
    status = queue_copy(to + done, to, least(done, bytes - done));
  return status;
}

static int fill(struct shs_memory *memory, void *to, const void *element, size_t size,
                size_t count) {
  int status = shs_cuda_region_prepare(memory);
  if (status < 0 || count == 0)
    return status;
  int previous = shs_cuda_enter(memory->device);
  if (previous < 0)
    return previous;
  status = finish(queue_fill(to, element, size, count * size));
  return shs_cuda_leave(memory->device, previous, status);
}

const struct shs_device_ops shs_cuda_transfers = {copy, fill};
