#include "core/base/checksum.h"

static uint32_t remainders[256];

__attribute__((constructor)) static void fill_remainders(void) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t remainder = byte;
    for (int bit = 0; bit < 8; bit++)
      remainder = (remainder >> 1) ^ ((remainder & 1) != 0 ? 0xedb88320 : 0);
    remainders[byte] = remainder;
  }
}

uint32_t shs_crc32(const uint8_t *bytes, size_t length) {
  uint32_t crc = UINT32_MAX;
  for (size_t i = 0; i < length; i++)
    crc = (crc >> 8) ^ remainders[(crc ^ bytes[i]) & 0xff];
  return ~crc;
}
