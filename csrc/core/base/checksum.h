/* The checksum of handles and references. */
#ifndef SHS_CORE_BASE_CHECKSUM_H
#define SHS_CORE_BASE_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

/* CRC-32, as in zlib. Unlike a hash, it is sure to notice one wrong character or two swapped
 * neighbours. */
uint32_t shs_crc32(const uint8_t *bytes, size_t length);

#endif
