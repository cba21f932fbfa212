/* References to device memory, and raw CUDA handles. They are only parsed, never opened. */
#include <stdlib.h>

#include "cuda/reference.h"

static void check_round_trip(const struct shs_cuda_reference *reference) {
  uint8_t bytes[256];
  struct shs_writer writer = shs_writer_on(bytes, sizeof bytes);
  shs_cuda_reference_write(reference, &writer);
  struct shs_reader reader = shs_reader_on(bytes, (size_t)(writer.at - bytes));
  struct shs_cuda_reference again;
  if (writer.failed || shs_cuda_reference_read(&reader, &again) < 0 ||
      memcmp(&again, reference, sizeof again) != 0)
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct shs_reader reader = shs_reader_on(data, size);
  struct shs_cuda_reference reference;
  if (shs_cuda_reference_read(&reader, &reference) == 0) {
    if (reference.exporter.pid < 0 || reference.offset + reference.bytes < reference.offset)
      abort();
    check_round_trip(&reference);
  }
  shs_cudart_handle handle;
  if (shs_cuda_handle_read(data, size, &handle) == 0 && size != 64 && size != 66)
    abort();
  return 0;
}
