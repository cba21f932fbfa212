/* A heap's file, its header and the chunks of its tables. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/error.h"
#include "core/heap/internal.h"
#include "os/memory.h"
#include "os/probe.h"
#include "os/system.h"

#define LARGEST_LIMIT (UINT64_C(1) << 52)
#define LARGEST_WARM_LIMIT (UINT64_C(512) << 20)

static uint32_t capacity_of(uint32_t chunks) {
  return chunks == 0 ? 0 : UINT32_C(1) << (HEAP_FIRST_CHUNK_BITS + chunks - 1);
}

static size_t chunk_bytes(uint32_t chunk, size_t entry_size) {
  return (capacity_of(chunk + 1) - capacity_of(chunk)) * entry_size;
}

int shs_heap_file(const struct heap *heap) {
  struct shs_file_info info;
  int status = shs_os_file_info(heap->fd, &info);
  if (status == -EBADF || (status == 0 && (info.inode != heap->inode || info.links != 0)))
    return shs_fail(EBADF, "the heap's descriptor (%d) was closed by other code", heap->fd);
  return status < 0 ? shs_fail_system(status, "cannot check the heap's descriptor") : heap->fd;
}

static int map_chunk(struct heap *heap, struct local_table *local, uint64_t offset, size_t size) {
  int fd = shs_heap_file(heap);
  if (fd < 0)
    return fd;
  void *chunk = NULL;
  int status = shs_os_map(fd, offset, chunk_bytes(local->mapped, size), SHS_MAP_SHARED, &chunk);
  if (status < 0)
    return shs_fail_system(status, "cannot map the heap's tables");
  local->chunks[local->mapped++] = chunk;
  local->capacity = capacity_of(local->mapped);
  shs_usage.mappings++;
  return 0;
}

static int map_table(struct heap *heap, struct local_table *local, struct table *table,
                     size_t size) {
  int status = 0;
  while (status == 0 && local->mapped < atomic_load_explicit(&table->chunks, memory_order_acquire))
    status = map_chunk(heap, local, table->offsets[local->mapped], size);
  return status;
}

int shs_heap_map_tables(struct heap *heap) {
  int status = map_table(heap, &heap->records, &heap->header->records, sizeof(struct record));
  return status < 0 ? status
                    : map_table(heap, &heap->holds, &heap->header->holds, sizeof(struct hold));
}

static int grow_table(struct heap *heap, struct local_table *local, struct table *table,
                      size_t size) {
  uint32_t chunk = local->mapped;
  if (chunk == HEAP_CHUNKS)
    return shs_fail(ENOMEM, "out of memory: a heap has room for %" PRIu32 " blocks and holds",
                    local->capacity);
  int fd = shs_heap_file(heap);
  if (fd < 0)
    return fd;
  uint64_t offset = round_up(heap->header->top, HEAP_CHUNK_ALIGNMENT);
  int status = shs_os_reserve(fd, offset, chunk_bytes(chunk, size));
  if (status < 0)
    return shs_fail_system(status, "cannot grow the heap's tables");
  heap->header->top = round_up(offset + chunk_bytes(chunk, size), HEAP_CHUNK_ALIGNMENT);
  table->offsets[chunk] = offset;
  SHS_STEP("heap.chunk_placed");
  atomic_store_explicit(&table->chunks, chunk + 1, memory_order_release);
  return map_table(heap, local, table, size);
}

int shs_heap_grow_records(struct heap *heap) {
  return grow_table(heap, &heap->records, &heap->header->records, sizeof(struct record));
}

int shs_heap_grow_holds(struct heap *heap) {
  return grow_table(heap, &heap->holds, &heap->header->holds, sizeof(struct hold));
}

static void unmap_table(const struct local_table *local, size_t size) {
  for (uint32_t chunk = 0; chunk < local->mapped; chunk++)
    shs_os_unmap(local->chunks[chunk], chunk_bytes(chunk, size));
  shs_usage.mappings -= local->mapped;
}

void shs_heap_file_close(struct heap *heap) {
  shs_heap_unmap_idle_windows(heap);
  shs_os_free(heap->windows);
  unmap_table(&heap->records, sizeof(struct record));
  unmap_table(&heap->holds, sizeof(struct hold));
  shs_os_unmap(heap->header, HEAP_HEADER_BYTES);
  struct shs_file_info info;
  /* If the host closed the descriptor, its number may be another file's by now. */
  if (shs_os_file_info(heap->fd, &info) < 0 || info.inode == heap->inode)
    shs_os_close(heap->fd);
  shs_usage.mappings--;
  shs_usage.descriptors--;
  shs_os_free(heap);
}

static int map_header(int fd, struct heap *heap) {
  struct shs_file_info info;
  int status = shs_os_file_info(fd, &info);
  if (status < 0)
    return shs_fail_system(status, "cannot measure a heap");
  if (info.size < HEAP_HEADER_BYTES)
    return shs_fail(EINVAL, "the file is not a heap");
  void *header = NULL;
  status = shs_os_map(fd, 0, HEAP_HEADER_BYTES, SHS_MAP_SHARED, &header);
  if (status < 0)
    return shs_fail_system(status, "cannot map a heap");
  heap->header = header;
  heap->fd = fd;
  heap->inode = info.inode;
  heap->seat.beacon_fd = heap->child_seat.beacon_fd = -1;
  shs_usage.mappings++;
  shs_usage.descriptors++;
  return 0;
}

static int adopt_file(int fd, struct heap **heap) {
  *heap = shs_os_alloc_zeroed(1, sizeof **heap);
  int status = *heap != NULL
                   ? map_header(fd, *heap)
                   : shs_fail_system(-ENOMEM, "out of memory: cannot keep track of another heap");
  if (status < 0) {
    shs_os_free(*heap);
    shs_os_close(fd);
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

int shs_heap_file_open(int fd, struct heap **heap) {
  int status = adopt_file(fd, heap);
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
  header->creator_fd = heap->fd;
  header->top = HEAP_HEADER_BYTES;
  header->seats_used = 1;
  header->next_lapse = SHS_FOREVER;
  shs_os_robust_init(&header->allocator_lock);
  shs_os_robust_init(&header->seat_lock);
  int status = shs_heap_read_limit(&header->limit, &header->warm_limit);
  if (status == 0)
    status = shs_heap_grow_records(heap);
  if (status == 0)
    status = shs_heap_grow_holds(heap);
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

int shs_heap_file_create(struct heap **heap) {
  uint64_t id = shs_os_random();
  char label[HEAP_LABEL_ROOM];
  shs_heap_label(label, id);
  int fd = shs_os_anonymous_file(label);
  int status = fd < 0 ? fd : shs_os_reserve(fd, 0, HEAP_HEADER_BYTES);
  if (status < 0) {
    shs_os_close(fd);
    return shs_fail_system(status, "cannot make the shared heap");
  }
  status = adopt_file(fd, heap);
  if (status < 0)
    return status;
  (*heap)->id = id;
  status = format_heap(*heap);
  if (status < 0)
    shs_heap_file_close(*heap);
  return status;
}
