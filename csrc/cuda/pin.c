/* Page-locking host memory. Ranges are registered to the byte, not the page: the driver refuses a
 * copy that is only partly registered, which would break a neighbour on the same page. */
#include "core/error.h"
#include "cuda/cuda.h"

static void leave_registered(struct shs_memory *memory) {
  /* The caller may have queued a copy from it, which must not find the bytes reused. */
  if (shs_cuda_is_running() && shs_memory_has(memory, SHS_MEMORY_EXPOSED))
    (void)shs_cuda_wait_all();
}

static void unregister(struct shs_memory *memory) {
  leave_registered(memory);
  if (shs_cuda_is_running())
    (void)shs_cuda_failed(shs_cudart.cudaHostUnregister(memory->base));
}

static int register_memory(struct shs_memory *memory) {
  unsigned flags = SHS_CUDART_PIN_PORTABLE;
  if (shs_memory_has(memory, SHS_MEMORY_READONLY))
    flags |= SHS_CUDART_PIN_READ_ONLY;
  shs_cudart_error error = SHS_CUDART_ALREADY_PINNED;
  if (memory->bytes > 0)
    error = shs_cudart.cudaHostRegister(memory->base, memory->bytes, flags);
  if (!shs_cuda_failed(error))
    memory->unpin = unregister;
  else if (error == SHS_CUDART_ALREADY_PINNED)
    memory->unpin = leave_registered;
  else
    return shs_cuda_check(error, "page-lock the storage");
  return 0;
}

int shs_cuda_pin(struct shs_memory *memory) {
  if (memory->device != SHS_HOST)
    return shs_fail(EINVAL, "only host memory can be page-locked, and this is on cuda:%d",
                    memory->device);
  int status = shs_cuda_start();
  if (status < 0)
    return status;
  shs_cuda_lock();
  status = memory->unpin != NULL ? 0 : register_memory(memory);
  shs_cuda_unlock();
  return status;
}

bool shs_cuda_is_pinned(const struct shs_memory *memory) {
  return memory->unpin != NULL && shs_cuda_is_running();
}
