/* The bytes that tell another process where device memory is: docs/formats/cuda-reference.md. */
#ifndef SHS_CUDA_REFERENCE_H
#define SHS_CUDA_REFERENCE_H

#include "core/base/bytes.h"
#include "cuda/exporter.h"
#include "cuda/runtime.h"

struct shs_cuda_reference {
  struct shs_cuda_address exporter;
  struct shs_cuda_bus bus;
  shs_cudart_handle handle;
  size_t offset, bytes;
};

/* The escrow's token follows in both. Reading opens nothing, and gives -EBADMSG for bad bytes, or
 * -EPROTONOSUPPORT for another version. */
void shs_cuda_reference_write(const struct shs_cuda_reference *reference,
                              struct shs_writer *writer);
int shs_cuda_reference_read(struct shs_reader *reader, struct shs_cuda_reference *reference);

/* Takes CUDA's own 64 bytes, or the 66 of PyTorch; -EBADMSG for any other kind of handle. */
int shs_cuda_handle_read(const void *bytes, size_t length, shs_cudart_handle *handle);

#endif
