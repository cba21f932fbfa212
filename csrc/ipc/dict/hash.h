/* SipHash-1-3, by Aumasson and Bernstein. Without the seed, nobody can choose keys that collide. */
#ifndef SHS_IPC_DICT_HASH_H
#define SHS_IPC_DICT_HASH_H

#include <stdint.h>
#include <string.h>

struct shs_sip {
  uint64_t a, b, c, d;
};

static inline uint64_t shs_sip_rotate(uint64_t word, int bits) {
  return word << bits | word >> (64 - bits);
}

static inline void shs_sip_round(struct shs_sip *state) {
  state->a += state->b;
  state->c += state->d;
  state->b = shs_sip_rotate(state->b, 13) ^ state->a;
  state->d = shs_sip_rotate(state->d, 16) ^ state->c;
  state->a = shs_sip_rotate(state->a, 32) + state->d;
  state->c += state->b;
  state->b = shs_sip_rotate(state->b, 17) ^ state->c;
  state->d = shs_sip_rotate(state->d, 21) ^ state->a;
  state->c = shs_sip_rotate(state->c, 32);
}

static inline void shs_sip_absorb(struct shs_sip *state, uint64_t word) {
  state->d ^= word;
  shs_sip_round(state);
  state->a ^= word;
}

/* Fewer than 8 bytes as a word, by loads that may overlap. */
static inline uint64_t shs_sip_tail(const uint8_t *bytes, size_t length) {
  if (length >= 4) {
    uint32_t low, high;
    memcpy(&low, bytes, 4);
    memcpy(&high, bytes + length - 4, 4);
    return low | (uint64_t)high << 8 * (length - 4);
  }
  if (length == 0)
    return 0;
  return bytes[0] | (uint64_t)bytes[length / 2] << 8 * (length / 2) |
         (uint64_t)bytes[length - 1] << 8 * (length - 1);
}

static inline uint64_t shs_siphash(const uint64_t seed[2], const uint8_t *bytes, size_t length) {
  struct shs_sip state = {
      seed[0] ^ UINT64_C(0x736f6d6570736575), seed[1] ^ UINT64_C(0x646f72616e646f6d),
      seed[0] ^ UINT64_C(0x6c7967656e657261), seed[1] ^ UINT64_C(0x7465646279746573)};
  size_t left = length;
  for (uint64_t word; left >= sizeof word; bytes += sizeof word, left -= sizeof word) {
    memcpy(&word, bytes, sizeof word);
    shs_sip_absorb(&state, word);
  }
  shs_sip_absorb(&state, shs_sip_tail(bytes, left) | (uint64_t)length << 56);
  state.c ^= 0xff;
  shs_sip_round(&state);
  shs_sip_round(&state);
  shs_sip_round(&state);
  return state.a ^ state.b ^ state.c ^ state.d;
}

#endif
