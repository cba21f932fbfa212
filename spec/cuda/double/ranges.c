/* Device memory and its export, and page-locked host memory.
 *
 * An allocation is an anonymous file, which an importer opens through /proc. Each side locks a byte
 * of it while it has the memory. Such locks end with their process and are not inherited, so each
 * can tell whether the other is still there. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "double.h"

enum { EXPORTER_BYTE, IMPORTER_BYTE };
#define EXPORT_STEP ((size_t)2 << 20)
/* New memory is not cleared. Only so much is spoiled, to keep large allocations quick. */
#define SPOILED_BYTES ((size_t)2 << 20)

struct handle {
  unsigned long long serial;
  size_t size;
  int pid, fd, physical_device;
};
_Static_assert(sizeof(struct handle) <= sizeof(cudaIpcMemHandle_t), "it must fit");

static struct range *ranges;

struct range *range_over(const void *start, size_t size) {
  uintptr_t first = (uintptr_t)start;
  for (struct range *range = ranges; range != NULL; range = range->next)
    if (first < (uintptr_t)range->start + range->size && (uintptr_t)range->start < first + size)
      return range;
  return NULL;
}

static struct range *range_at(const void *start, enum range_kind kind) {
  struct range *range = range_over(start, 1);
  return range != NULL && range->start == start && range->kind == kind ? range : NULL;
}

long double_ranges(void) {
  long count = 0;
  for (const struct range *range = ranges; range != NULL; range = range->next)
    count++;
  return count;
}

static void add_range(struct range range) {
  range.next = ranges;
  if ((ranges = malloc(sizeof range)) == NULL)
    abort();
  *ranges = range;
}

static void remove_range(struct range *range) {
  if (has_work_on(range))
    violation("memory was given up while queued work still uses it");
  struct range **link = &ranges;
  while (*link != range)
    link = &(*link)->next;
  *link = range->next;
  if (range->kind != REGISTERED) {
    munmap(range->start, range->size);
    munmap(range->bytes, range->size);
    close(range->fd);
  }
  free(range);
}

static bool is_locked_elsewhere(int fd, int byte) {
  struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
  return fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool is_orphaned(const struct range *range) {
  return range->kind == IMPORTED && !is_locked_elsewhere(range->fd, EXPORTER_BYTE);
}

static void add_device_range(struct range range, void **pointer) {
  struct flock lock = {.l_type = F_RDLCK,
                       .l_start = range.kind == IMPORTED ? IMPORTER_BYTE : EXPORTER_BYTE,
                       .l_len = 1};
  range.start = mmap(NULL, range.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  range.bytes = mmap(NULL, range.size, PROT_READ | PROT_WRITE, MAP_SHARED, range.fd, 0);
  if (range.start == MAP_FAILED || range.bytes == MAP_FAILED || fcntl(range.fd, F_SETLK, &lock) < 0)
    abort();
  range.device = current_device();
  add_range(range);
  *pointer = range.start;
}

static cudaError_t measure_device(size_t *free_bytes, size_t *total_bytes) {
  *free_bytes = *total_bytes = (size_t)setting("DOUBLE_MEMORY", 1L << 30);
  for (const struct range *range = ranges; range != NULL; range = range->next)
    if (range->kind == ALLOCATED && range->device == current_device())
      *free_bytes -= range->size;
  return cudaSuccess;
}

/* The figure is the whole device's, where other programs take more and more between calls. */
static cudaError_t measure_busy_device(size_t *free_bytes, size_t *total_bytes) {
  static size_t calls;
  measure_device(free_bytes, total_bytes);
  size_t others = calls++ % 8 * ((size_t)64 << 10);
  *free_bytes -= others < *free_bytes ? others : *free_bytes;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  return CALL(measure_busy_device(free, total));
}

static void label_of(unsigned long long serial, char label[static 32]) {
  (void)snprintf(label, 32, "cuda-double-%016llx", serial);
}

static cudaError_t allocate(void **pointer, size_t size) {
  size_t free_bytes, total_bytes;
  measure_device(&free_bytes, &total_bytes);
  *pointer = NULL;
  if (size == 0 || size > free_bytes)
    return size == 0 ? cudaSuccess : cudaErrorMemoryAllocation;
  struct range range = {.kind = ALLOCATED, .size = size};
  char label[32];
  if (getrandom(&range.serial, sizeof range.serial, 0) < 0)
    abort();
  label_of(range.serial, label);
  range.fd = memfd_create(label, MFD_CLOEXEC);
  if (range.fd < 0 || ftruncate(range.fd, (off_t)size) < 0)
    abort();
  add_device_range(range, pointer);
  memset(ranges->bytes, 0xa5, size < SPOILED_BYTES ? size : SPOILED_BYTES);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
  return CALL(allocate(devPtr, size));
}

static cudaError_t deallocate(void *pointer) {
  struct range *range = range_at(pointer, ALLOCATED);
  if (range_at(pointer, IMPORTED) != NULL)
    violation("cudaFree was given an imported block");
  if (range == NULL)
    return pointer == NULL ? cudaSuccess : cudaErrorInvalidValue;
  if (is_locked_elsewhere(range->fd, IMPORTER_BYTE))
    violation("a block was freed while another process has it open");
  remove_range(range);
  return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr) {
  return CALL(deallocate(devPtr));
}

static cudaError_t export_range(cudaIpcMemHandle_t *exported, void *pointer) {
  const struct range *range = range_at(pointer, ALLOCATED);
  if (range == NULL)
    return cudaErrorInvalidValue;
  if (range->size % EXPORT_STEP != 0)
    violation("a block that is no multiple of 2 MiB was exported, and its neighbours with it");
  struct handle handle;
  memset(&handle, 0, sizeof handle);
  handle.serial = range->serial;
  handle.size = range->size;
  handle.pid = getpid();
  handle.fd = range->fd;
  handle.physical_device = physical_device(range->device);
  memset(exported, 0, sizeof *exported);
  memcpy(exported, &handle, sizeof handle);
  return cudaSuccess;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr) {
  return CALL(export_range(handle, devPtr));
}

/* The label is checked first, so that a stale or made-up handle opens nothing else. */
static int open_exported(const struct handle *handle) {
  char path[48], label[32], target[96] = "";
  (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", handle->pid, handle->fd);
  label_of(handle->serial, label);
  if (readlink(path, target, sizeof target - 1) < 0 || strstr(target, label) == NULL)
    return -1;
  return open(path, O_RDWR | O_CLOEXEC);
}

static cudaError_t import_range(void **pointer, const cudaIpcMemHandle_t *exported) {
  struct handle handle;
  memcpy(&handle, exported, sizeof handle);
  if (handle.pid == getpid())
    return cudaErrorDeviceUninitialized;
  for (struct range *range = ranges; range != NULL; range = range->next) {
    if (range->kind != IMPORTED || range->serial != handle.serial)
      continue;
    if (range->device != current_device())
      violation("a handle was opened in two contexts of one process");
    range->opens++;
    *pointer = range->start;
    return cudaSuccess;
  }
  int fd = open_exported(&handle);
  if (fd < 0)
    return cudaErrorInvalidResourceHandle;
  /* As on a machine whose devices have no peer access. */
  if (handle.physical_device != physical_device(current_device())) {
    close(fd);
    return cudaErrorInvalidValue;
  }
  add_device_range(
      (struct range){
          .kind = IMPORTED, .size = handle.size, .fd = fd, .opens = 1, .serial = handle.serial},
      pointer);
  return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void **devPtr, cudaIpcMemHandle_t handle, unsigned int flags) {
  return CALL(flags == cudaIpcMemLazyEnablePeerAccess ? import_range(devPtr, &handle)
                                                      : cudaErrorInvalidValue);
}

static cudaError_t close_import(void *pointer) {
  struct range *range = range_at(pointer, IMPORTED);
  if (range == NULL || range->device != current_device())
    return cudaErrorInvalidValue;
  if (--range->opens == 0)
    remove_range(range);
  return cudaSuccess;
}

cudaError_t cudaIpcCloseMemHandle(void *devPtr) {
  return CALL(close_import(devPtr));
}

static unsigned int address_range(unsigned long long *start, size_t *size,
                                  unsigned long long address) {
  const struct range *range = NULL;
  if (begin_call("cuMemGetAddressRange"))
    range = range_over((void *)(uintptr_t)address, 1); /* NOLINT(performance-no-int-to-ptr) */
  if (range != NULL) {
    *start = (uintptr_t)range->start;
    *size = range->size;
  }
  (void)end_call(cudaSuccess);
  return range != NULL ? 0 : cudaErrorInvalidValue;
}

static cudaError_t find_entry_point(const char *symbol, void **function) {
  *function = strcmp(symbol, "cuMemGetAddressRange") == 0 ? (void *)address_range : NULL;
  return cudaSuccess;
}

#if CUDART_VERSION >= 12000
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *driverStatus) {
  (void)driverStatus;
#else
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags) {
#endif
  return CALL(flags == 0 ? find_entry_point(symbol, funcPtr) : cudaErrorInvalidValue);
}

/* Asks for the pages as the driver does, which shows whether they are there and can be written. */
static bool has_pages(char *start, size_t size, bool read_only) {
  size_t skew = (uintptr_t)start % (size_t)getpagesize();
  return madvise(start - skew, size + skew, read_only ? MADV_POPULATE_READ : MADV_POPULATE_WRITE) ==
         0;
}

/* Whether an address is in a shared mapping of a file that is not known to be in memory. */
static bool maps_a_disk_file(const char *address) {
  FILE *maps = fopen("/proc/self/maps", "re");
  char line[4352];
  bool is_found = false;
  while (!is_found && maps != NULL && fgets(line, sizeof line, maps) != NULL) {
    char *rest = NULL;
    uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);
    const char *path = strchr(rest, '/');
    is_found = start <= (uintptr_t)address && (uintptr_t)address < end && rest[4] == 's' &&
               path != NULL && strncmp(path, "/memfd:", 7) != 0 && strncmp(path, "/dev/", 5) != 0;
  }
  if (maps == NULL || fclose(maps) != 0)
    abort();
  return is_found;
}

static cudaError_t register_range(char *start, size_t size, bool read_only) {
  const struct range *overlap = range_over(start, size);
  if (overlap != NULL && overlap->kind == REGISTERED)
    return cudaErrorHostMemoryAlreadyRegistered;
  /* Some drivers lack the read-only flag, and Linux refuses to keep a disk's pages writable. */
  if (setting("DOUBLE_PINS_FILES", 0) == 0 && (read_only || maps_a_disk_file(start)))
    return read_only ? cudaErrorNotSupported : cudaErrorInvalidValue;
  if (size == 0 || !has_pages(start, size, read_only))
    return cudaErrorInvalidValue;
  add_range((struct range){
      .kind = REGISTERED, .start = start, .bytes = start, .size = size, .read_only = read_only});
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned int flags) {
  return CALL(register_range(ptr, size, (flags & cudaHostRegisterReadOnly) != 0));
}

/* A page that was unmapped or punched out is no longer the one that the device would reach. */
void check_pages(const struct range *range) {
  size_t page = (size_t)getpagesize(), skew = (uintptr_t)range->start % page;
  size_t pages = (range->size + skew + page - 1) / page;
  unsigned char *resident = malloc(pages);
  if (resident == NULL || mincore(range->start - skew, range->size + skew, resident) < 0)
    violation("registered host memory was unmapped");
  for (size_t i = 0; i < pages; i++)
    if ((resident[i] & 1) == 0)
      violation("a page of registered host memory was given back to the system");
  free(resident);
}

static cudaError_t unregister_range(void *start) {
  struct range *range = range_at(start, REGISTERED);
  if (range == NULL)
    return cudaErrorHostMemoryNotRegistered;
  check_pages(range);
  remove_range(range);
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *ptr) {
  return CALL(unregister_range(ptr));
}
