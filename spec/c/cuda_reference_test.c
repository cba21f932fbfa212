#include "check.h"
#include "core/base/error.h"
#include "cuda/reference.h"

static const struct shs_cuda_reference example = {
    {UINT64_C(0x0807060504030201), 300, 5}, {"0000:01:00.0"}, {"handle"}, 512, 12};

static size_t write_example(uint8_t bytes[static 256]) {
  struct shs_writer writer = shs_writer_on(bytes, 256);
  shs_cuda_reference_write(&example, &writer);
  return (size_t)(writer.at - bytes);
}

static int read_back(const uint8_t *bytes, size_t length, struct shs_cuda_reference *reference) {
  struct shs_reader reader = shs_reader_on(bytes, length);
  return shs_cuda_reference_read(&reader, reference);
}

TEST(a_reference_to_device_memory_has_the_documented_bytes) {
  static const uint8_t start[] = {1, 0xac, 2, 5, 0x80, 4, 12, 1, 2, 3, 4, 5, 6, 7, 8, '0'};
  uint8_t bytes[256];
  struct shs_cuda_reference reference;
  size_t length = write_example(bytes);
  CHECK_EQUAL(15 + 16 + 64 + 4, length);
  CHECK(memcmp(bytes, start, sizeof start) == 0 && memcmp(bytes + 31, "handle", 7) == 0);
  CHECK(memcmp(bytes + length - 4, "\x30\x75\x65\x59", 4) == 0);
  CHECK_EQUAL(0, read_back(bytes, length, &reference));
  CHECK(memcmp(&reference, &example, sizeof example) == 0);
}

TEST(a_reference_that_is_cut_short_or_has_any_bit_changed_is_refused) {
  uint8_t bytes[256];
  struct shs_cuda_reference reference;
  size_t length = write_example(bytes);
  for (size_t bit = 0; bit < length * 8; bit++) {
    CHECK_EQUAL(-EBADMSG, read_back(bytes, bit / 8, &reference));
    bytes[bit / 8] ^= 1 << bit % 8;
    CHECK_EQUAL(bit < 8 ? -EPROTONOSUPPORT : -EBADMSG, read_back(bytes, length, &reference));
    bytes[bit / 8] ^= 1 << bit % 8;
  }
}

TEST(a_reference_of_a_newer_version_is_refused_by_name) {
  uint8_t bytes[256];
  struct shs_cuda_reference reference;
  size_t length = write_example(bytes);
  bytes[0] = 2;
  CHECK_EQUAL(-EPROTONOSUPPORT, read_back(bytes, length, &reference));
  CHECK(strstr(shs_error_message(), "version 2") != NULL);
}
