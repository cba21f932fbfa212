#include "jpeg_memory.h"

#include <string.h>

#include "context.h"

/* libjpeg-turbo's vector code reads and writes whole multiples of this, past the ends of rows. */
#define ROW_MULTIPLE ((size_t)64)

static void *allocate(j_common_ptr decoder, int pool, size_t bytes) {
  (void)pool;
  return context_allocate(decoder->client_data, 1, bytes);
}

static JSAMPARRAY allocate_rows(j_common_ptr decoder, size_t row_bytes, size_t count,
                                boolean zero) {
  row_bytes = (row_bytes + ROW_MULTIPLE - 1) / ROW_MULTIPLE * ROW_MULTIPLE;
  JSAMPARRAY rows = context_allocate(decoder->client_data, count, sizeof *rows);
  JSAMPROW data = context_allocate(decoder->client_data, count, row_bytes);
  if (zero)
    memset(data, 0, count * row_bytes);
  for (size_t i = 0; i < count; i++)
    rows[i] = data + i * row_bytes;
  return rows;
}

static JSAMPARRAY allocate_samples(j_common_ptr decoder, int pool, JDIMENSION width,
                                   JDIMENSION height) {
  (void)pool;
  return allocate_rows(decoder, width, height, FALSE);
}

/* A "virtual" array is one that libjpeg could keep on disk. Ours is just its list of rows. */
static jvirt_barray_ptr request_blocks(j_common_ptr decoder, int pool, boolean zero,
                                       JDIMENSION width, JDIMENSION height,
                                       JDIMENSION most_accessed) {
  (void)pool, (void)most_accessed;
  return (jvirt_barray_ptr)allocate_rows(decoder, width * sizeof(JBLOCK), height, zero);
}

static JBLOCKARRAY access_blocks(j_common_ptr decoder, jvirt_barray_ptr array, JDIMENSION first,
                                 JDIMENSION count, boolean writable) {
  (void)decoder, (void)count, (void)writable;
  return (JBLOCKARRAY)array + first;
}

void use_context_memory(struct jpeg_decompress_struct *decoder) {
  decoder->mem->alloc_small = allocate;
  decoder->mem->alloc_large = allocate;
  decoder->mem->alloc_sarray = allocate_samples;
  decoder->mem->request_virt_barray = request_blocks;
  decoder->mem->access_virt_barray = access_blocks;
}
