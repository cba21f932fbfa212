/* An ordinary store first reads its cache line from memory. For a destination that the cache will
 * not keep, that read is half of the traffic, and streaming stores leave it out. */
#include "core/convert.h"

#ifdef __x86_64__
#include <emmintrin.h>

/* Short, so that one chunk's stores are still draining while the next is converted. */
#define CHUNK_BYTES 1024

static void stream_chunk(char *to, const char *from) {
#pragma GCC unroll 4
  for (size_t i = 0; i < CHUNK_BYTES; i += sizeof(__m128i))
    _mm_stream_si128((void *)(to + i), _mm_loadu_si128((const void *)(from + i)));
}

void shs_convert_past_cache(void *to, enum shs_type to_type, const void *from,
                            enum shs_type from_type, size_t count,
                            const struct shs_scaling *scaling) {
  size_t to_size = shs_types[to_type].size, from_size = shs_types[from_type].size;
  size_t per_chunk = CHUNK_BYTES / to_size, to_line = -(uintptr_t)to % SHS_CACHE_LINE;
  bool can_stream = to_line % to_size == 0 && to_line / to_size < count;
  size_t done = can_stream ? to_line / to_size : count;
  char *target = to;
  const char *source = from;
  shs_convert(to, to_type, from, from_type, done, scaling);
  for (; count - done >= per_chunk; done += per_chunk) {
    _Alignas(SHS_CACHE_LINE) char chunk[CHUNK_BYTES];
    shs_convert(chunk, to_type, source + done * from_size, from_type, per_chunk, scaling);
    stream_chunk(target + done * to_size, chunk);
  }
  /* Streaming stores are weakly ordered: the store that publishes them could overtake them. */
  _mm_sfence();
  shs_convert(target + done * to_size, to_type, source + done * from_size, from_type, count - done,
              scaling);
}
#else
/* aarch64 CPUs notice a run of whole lines, and skip the read by themselves. */
void shs_convert_past_cache(void *to, enum shs_type to_type, const void *from,
                            enum shs_type from_type, size_t count,
                            const struct shs_scaling *scaling) {
  shs_convert(to, to_type, from, from_type, count, scaling);
}
#endif
