#include "cuda/reference.h"

#include "core/base/checksum.h"
#include "core/base/error.h"

#define VERSION 1
/* Beyond any storage, and low enough that an offset and a size add without overflow. */
#define MOST_BYTES (UINT64_C(1) << 56)

/* A damaged offset would still lie in the block, and give a neighbour's data. */
static uint32_t checksum(const uint8_t *at, const uint8_t *end) {
  return shs_crc32(at, (size_t)(end - at));
}

void shs_cuda_reference_write(const struct shs_cuda_reference *reference,
                              struct shs_writer *writer) {
  const uint8_t *start = writer->at;
  shs_put_varint(writer, VERSION);
  shs_put_varint(writer, (uint64_t)reference->exporter.pid);
  shs_put_varint(writer, (uint64_t)reference->exporter.fd);
  shs_put_varint(writer, reference->offset);
  shs_put_varint(writer, reference->bytes);
  shs_put(writer, &reference->exporter.id, sizeof reference->exporter.id);
  shs_put(writer, &reference->bus, sizeof reference->bus);
  shs_put(writer, &reference->handle, sizeof reference->handle);
  uint32_t sum = checksum(start, writer->at);
  shs_put(writer, &sum, sizeof sum);
}

int shs_cuda_reference_read(struct shs_reader *reader, struct shs_cuda_reference *reference) {
  const uint8_t *start = reader->at;
  uint64_t version = shs_get_varint_up_to(reader, INT32_MAX);
  if (!reader->failed && version != VERSION)
    return shs_fail_version("the reference to device memory", version, VERSION);
  reference->exporter.pid = (int32_t)shs_get_varint_up_to(reader, INT32_MAX);
  reference->exporter.fd = (int32_t)shs_get_varint_up_to(reader, INT32_MAX);
  reference->offset = shs_get_varint_up_to(reader, MOST_BYTES);
  reference->bytes = shs_get_varint_up_to(reader, MOST_BYTES);
  shs_get(reader, &reference->exporter.id, sizeof reference->exporter.id);
  shs_get(reader, &reference->bus, sizeof reference->bus);
  shs_get(reader, &reference->handle, sizeof reference->handle);
  uint32_t expected = checksum(start, reader->at), sum;
  shs_get(reader, &sum, sizeof sum);
  if (reader->failed || sum != expected)
    return shs_fail(EBADMSG, "the reference to device memory is damaged");
  return 0;
}

/* PyTorch puts a version byte and a kind in front: 'c' for cudaMalloc, 'e' for expandable. */
int shs_cuda_handle_read(const void *bytes, size_t length, shs_cudart_handle *handle) {
  const char *text = bytes;
  bool prefixed = length > 2 && length != sizeof *handle;
  if (prefixed && text[1] == 'e')
    return shs_fail(EBADMSG,
                    "the handle is of one of PyTorch's expandable segments, which CUDA IPC "
                    "cannot open; run PyTorch without expandable_segments");
  if (length != sizeof *handle && !(length == sizeof *handle + 2 && text[1] == 'c'))
    return shs_fail(EBADMSG,
                    "the handle (%zu bytes) is of an unknown kind: CUDA's has 64 bytes, and "
                    "PyTorch's has 66 of which the second is 'c'",
                    length);
  memcpy(handle, text + length - sizeof *handle, sizeof *handle);
  return 0;
}
