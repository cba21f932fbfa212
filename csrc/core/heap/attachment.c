/* Making, opening and closing a heap's file, and saying how other processes reach it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/error.h"
#include "core/heap/internal.h"
#include "os/memory.h"
#include "os/system.h"

#define LARGEST_LIMIT (UINT64_C(1) << 52)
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
                                   .issuer_fd = heap->fd};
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
  /* Only the start of the header is read before the version is checked. */
  if (info.size < HEAP_CHUNK_ALIGNMENT)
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
  uint64_t warm_limit = 0;
  int status = shs_heap_read_limit(&header->limit, &warm_limit);
  header->warm_limit = warm_limit;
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
