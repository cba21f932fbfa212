/* Making, opening and closing a heap's file, and saying how other processes reach it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/error.h"
#include "core/heap/internal.h"
#include "os/memory.h"
#include "os/system.h"

#define LARGEST_LIMIT (UINT64_C(1) << 52)
#define ROOM_FOR_TABLES (UINT64_C(1) << 30)
#define LARGEST_WARM_LIMIT (UINT64_C(512) << 20)

struct heap *shs_heaps;
static struct shs_os_issuer identity;

void shs_heap_forget_identity(void) {
  identity.pid = 0;
}

void shs_heap_address(const struct heap *heap, struct heap_address *address) {
  if (identity.pid == 0)
    shs_os_issuer_self(&identity);
  *address = (struct heap_address){.id = heap->id,
                                   .creator_pid = heap->header->creator_pid,
                                   .creator_fd = heap->header->creator_fd,
                                   .issuer = identity,
                                   .issuer_fd = shs_os_handle_number(heap->region.handle)};
}

static void forget_postponed(struct heap *heap) {
  for (struct postponed *work; (work = heap->postponed) != NULL; shs_os_free(work))
    heap->postponed = work->next;
}

void shs_heap_file_close(struct heap *heap) {
  shs_heap_unmap_idle_windows(heap);
  shs_os_free(heap->windows);
  shs_os_free(heap->holds.pages);
  for (uint32_t chunk = 0; chunk < HEAP_CHUNKS; chunk++)
    shs_os_free(heap->memories.chunks[chunk]);
  forget_postponed(heap);
  shs_heap_unmap_tables(heap);
  shs_os_unmap(heap->header, HEAP_HEADER_BYTES);
  shs_os_region_close(&heap->region);
  shs_usage.mappings--;
  shs_usage.descriptors--;
  shs_os_free(heap);
}

static int map_header(const struct shs_os_region *region, struct heap *heap) {
  void *header = NULL;
  int status = shs_os_region_map(region, 0, HEAP_HEADER_BYTES, &header);
  if (status < 0)
    return shs_fail_system(status, "cannot map a heap");
  heap->header = header;
  heap->region = *region;
  shs_usage.mappings++;
  shs_usage.descriptors++;
  return 0;
}

static int adopt_region(struct shs_os_region *region, struct heap **heap) {
  *heap = shs_os_alloc_zeroed(1, sizeof **heap);
  int status = *heap != NULL
                   ? map_header(region, *heap)
                   : shs_fail_system(-ENOMEM, "out of memory: cannot keep track of another heap");
  if (status < 0) {
    shs_os_free(*heap);
    shs_os_region_close(region);
  }
  return status;
}

static int check_header(const struct heap_header *header) {
  if (header->magic != HEAP_MAGIC)
    return shs_fail(EINVAL, "the file is not a heap");
  if (header->version != HEAP_VERSION)
    return shs_fail_version("the heap", header->version, HEAP_VERSION);
  return 0;
}

int shs_heap_file_open(struct shs_os_region *region, struct heap **heap) {
  /* Only the start of the header is read before the version is checked. */
  if (region->size < HEAP_CHUNK_ALIGNMENT) {
    shs_os_region_close(region);
    return shs_fail(EINVAL, "the file is not a heap");
  }
  int status = adopt_region(region, heap);
  if (status < 0)
    return status;
  (*heap)->id = (*heap)->header->id;
  status = check_header((*heap)->header);
  if (status == 0)
    status = shs_heap_map_tables(*heap);
  if (status < 0)
    shs_heap_file_close(*heap);
  return status;
}

int shs_heap_read_limit(uint64_t *limit, uint64_t *warm_limit) {
  const char *text = getenv("SHSTORE_HEAP_LIMIT");
  uint64_t machine = shs_os_memory_limit();
  *warm_limit = machine / 4 < LARGEST_WARM_LIMIT ? machine / 4 : LARGEST_WARM_LIMIT;
  *limit = machine;
  if (text == NULL || *text == '\0')
    return 0;
  uint64_t chosen = strtoull(text, NULL, 10);
  if (text[strspn(text, "0123456789")] != '\0' || chosen == 0)
    return shs_fail(EINVAL, "SHSTORE_HEAP_LIMIT is \"%.40s\", not a positive number of bytes",
                    text);
  *limit = chosen < LARGEST_LIMIT ? chosen : LARGEST_LIMIT;
  return 0;
}

static int format_heap(struct heap *heap) {
  struct heap_header *header = heap->header;
  header->id = heap->id;
  header->creator_pid = shs_os_pid();
  header->creator_fd = shs_os_handle_number(heap->region.handle);
  header->top = HEAP_HEADER_BYTES;
  header->seats_used = 1;
  header->next_lapse = SHS_FOREVER;
  shs_os_robust_init(&header->allocator_lock);
  shs_os_robust_init(&header->seat_lock);
  int status = 0;
  for (enum table table = 0; table < TABLE_COUNT && status == 0; table++)
    status = shs_heap_grow_table(heap, table);
  if (status < 0)
    return status;
  shs_heap_start_lists(heap);
  header->version = HEAP_VERSION;
  header->magic = HEAP_MAGIC;
  return 0;
}

void shs_heap_label(char label[HEAP_LABEL_ROOM], uint64_t id) {
  (void)snprintf(label, HEAP_LABEL_ROOM, SHS_HEAP_LABEL "%016" PRIx64, id);
}

static int create_region(uint64_t id, uint64_t limit, struct shs_os_region *region) {
  char label[HEAP_LABEL_ROOM];
  shs_heap_label(label, id);
  /* Gaps between extents count against the capacity, though not against the limit. */
  int status = shs_os_region_create(label, 4 * limit + ROOM_FOR_TABLES, region);
  if (status == 0 && (status = shs_os_region_commit(region, 0, HEAP_HEADER_BYTES)) < 0)
    shs_os_region_close(region);
  return status < 0 ? shs_fail_system(status, "cannot make the shared heap") : 0;
}

int shs_heap_file_create(struct heap **heap) {
  uint64_t id = shs_os_random(), limit = 0, warm_limit = 0;
  struct shs_os_region region;
  int status = shs_heap_read_limit(&limit, &warm_limit);
  if (status < 0 || (status = create_region(id, limit, &region)) < 0 ||
      (status = adopt_region(&region, heap)) < 0)
    return status;
  (*heap)->id = id;
  (*heap)->header->limit = limit;
  (*heap)->header->warm_limit = warm_limit;
  status = format_heap(*heap);
  if (status < 0)
    shs_heap_file_close(*heap);
  return status;
}
