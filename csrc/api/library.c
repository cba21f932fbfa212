/* The functions of shstore.h that concern no one object. */
#include "api/object.h"
#include "core/heap.h"

_Static_assert((int)SHSTORE_FLOAT64 == SHS_TYPE_COUNT - 1 && (int)SHSTORE_FLOAT16 == SHS_FLOAT16 &&
                   SHSTORE_MAX_DIMS == SHS_MAX_DIMS,
               "the public types are the internal ones");

const char *shstore_version(void) {
  return SHSTORE_VERSION;
}

const char *shstore_error_message(void) {
  return shs_error_message();
}

const char *shstore_type_name(shstore_type type) {
  return (unsigned)type < SHS_TYPE_COUNT ? shs_types[type].name : NULL;
}

size_t shstore_type_size(shstore_type type) {
  return (unsigned)type < SHS_TYPE_COUNT ? shs_types[type].size : 0;
}

int shstore_stats(shstore_usage *usage) {
  struct shs_heap_stats heap;
  int status = SHS_REQUIRE(usage);
  if (status == 0)
    status = shs_heap_stats(&heap);
  if (status < 0)
    return status;
  *usage = (shstore_usage){
      .live_bytes = heap.live_bytes,
      .live_blocks = heap.live_blocks,
      .cached_bytes = heap.cached_bytes,
      .mappings = (uint64_t)shs_usage.mappings,
      .descriptors = (uint64_t)shs_usage.descriptors,
  };
  return 0;
}

void shstore_trim(void) {
  shs_heap_trim();
}
