#include "cuda/block.h"

#include <stdint.h>
#include <string.h>

#include "core/base/error.h"
#include "os/system.h"

static struct shs_cuda_block *with_handles;
static struct shs_cuda_block_totals totals[SHS_CUDA_MAX_DEVICES];

const struct shs_cuda_block_totals *shs_cuda_block_totals(int device) {
  SHS_ASSERT(shs_cuda_has_lock());
  return &totals[device];
}

static void set_handle(struct shs_cuda_block *block, const shs_cudart_handle *handle) {
  block->handle = *handle;
  block->has_handle = true;
  block->next = with_handles;
  block->link = &with_handles;
  if (block->next != NULL)
    block->next->link = &block->next;
  with_handles = block;
}

static void forget(struct shs_cuda_block *block) {
  if (block->has_handle) {
    *block->link = block->next;
    if (block->next != NULL)
      block->next->link = block->link;
  }
  struct shs_cuda_block_totals *total = &totals[block->device];
  *(block->imported ? &total->imported_blocks : &total->own_blocks) -= 1;
  *(block->imported ? &total->imported_bytes : &total->own_bytes) -= block->bytes;
  shs_os_free(block);
}

/* Failures are ignored: they mean that the context is broken or the process is ending. */
void shs_cuda_block_release(struct shs_cuda_block *block) {
  SHS_ASSERT(shs_cuda_has_lock() && block->users > 0);
  if (--block->users > 0)
    return;
  int previous = block->base != NULL ? shs_cuda_enter(block->device) : -1;
  if (previous >= 0) {
    (void)shs_cuda_failed(block->imported ? shs_cudart.cudaIpcCloseMemHandle(block->base)
                                          : shs_cudart.cudaFree(block->base));
    (void)shs_cuda_leave(block->device, previous, -1);
  }
  forget(block);
}

static int allocate(struct shs_cuda_block *block, size_t bytes) {
  void *base = NULL;
  int status = shs_cuda_check(shs_cudart.cudaMalloc(&base, bytes), "allocate device memory");
  if (status < 0)
    return status;
  block->base = base;
  block->bytes = bytes;
  block->measured = true;
  totals[block->device].own_bytes += bytes;
  return 0;
}

static void measure(struct shs_cuda_block *block) {
  unsigned long long start, address = (uintptr_t)block->base;
  size_t bytes;
  block->measured = shs_cudart.cuMemGetAddressRange != NULL &&
                    shs_cudart.cuMemGetAddressRange(&start, &bytes, address) == 0;
  if (block->measured)
    block->bytes = (size_t)(start + bytes - address);
  totals[block->device].imported_bytes += block->bytes;
}

static int import(struct shs_cuda_block *block, const shs_cudart_handle *handle) {
  void *base = NULL;
  int status = shs_cuda_check_ipc(
      shs_cudart.cudaIpcOpenMemHandle(&base, *handle, SHS_CUDART_LAZY_PEER_ACCESS),
      "open another process's device memory");
  if (status < 0)
    return status;
  block->base = base;
  set_handle(block, handle);
  measure(block);
  return 0;
}

/* Imports `handle`, or with none allocates `bytes`. */
static int acquire(int device, const shs_cudart_handle *handle, size_t bytes,
                   struct shs_cuda_block **acquired) {
  struct shs_cuda_block *block = shs_os_alloc(sizeof *block);
  if (block == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot keep track of more device memory");
  *block = (struct shs_cuda_block){.device = device, .users = 1, .imported = handle != NULL};
  *(block->imported ? &totals[device].imported_blocks : &totals[device].own_blocks) += 1;

  int status = shs_cuda_enter(device);
  if (status >= 0)
    status = shs_cuda_leave(device, status,
                            handle != NULL ? import(block, handle) : allocate(block, bytes));
  if (status < 0)
    shs_cuda_block_release(block);
  else
    *acquired = block;
  return status;
}

int shs_cuda_block_allocate(int device, size_t bytes, struct shs_cuda_block **block) {
  SHS_ASSERT(shs_cuda_has_lock());
  return acquire(device, NULL, bytes, block);
}

static int cover(struct shs_cuda_block *block, size_t least_bytes) {
  if (least_bytes <= block->bytes)
    return 0;
  if (block->measured)
    return shs_fail(EINVAL, "the storage would end at byte %zu of a device block of %zu bytes",
                    least_bytes, block->bytes);
  totals[block->device].imported_bytes += least_bytes - block->bytes;
  block->bytes = least_bytes;
  return 0;
}

int shs_cuda_block_open(int device, const shs_cudart_handle *handle, size_t least_bytes,
                        struct shs_cuda_block **opened) {
  SHS_ASSERT(shs_cuda_has_lock());
  struct shs_cuda_block *block = with_handles;
  while (block != NULL && memcmp(&block->handle, handle, sizeof *handle) != 0)
    block = block->next;
  int status = 0;
  if (block != NULL)
    block->users++;
  else if ((status = acquire(device, handle, 0, &block)) < 0)
    return status;
  if ((status = cover(block, least_bytes)) < 0)
    shs_cuda_block_release(block);
  else
    *opened = block;
  return status;
}

int shs_cuda_block_export(struct shs_cuda_block *block, shs_cudart_handle *handle) {
  SHS_ASSERT(shs_cuda_has_lock());
  if (block->has_handle) {
    *handle = block->handle;
    return 0;
  }
  int previous = shs_cuda_enter(block->device);
  if (previous < 0)
    return previous;
  /* The driver need not write every byte, and handles are compared. */
  memset(handle, 0, sizeof *handle);
  int status = shs_cuda_check_ipc(shs_cudart.cudaIpcGetMemHandle(handle, block->base),
                                  "export device memory");
  if (status == 0)
    set_handle(block, handle);
  return shs_cuda_leave(block->device, previous, status);
}
