#include "os/system.h"

#include <inttypes.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "os/linux/descriptor.h"
#include "os/linux/timeout.h"
#include "os/probe.h"

static void *counted(void *allocation) {
  SHS_COUNT_ALLOCATIONS(allocation != NULL);
  return allocation;
}

void *shs_os_alloc(size_t bytes) {
  return SHS_FAULT("malloc") ? NULL : counted(malloc(bytes ? bytes : 1));
}

void *shs_os_alloc_zeroed(size_t count, size_t size) {
  return SHS_FAULT("calloc") ? NULL : counted(calloc(count ? count : 1, size ? size : 1));
}

void *shs_os_alloc_aligned(size_t bytes) {
  void *pointer = NULL;
  if (SHS_FAULT("posix_memalign") || posix_memalign(&pointer, SHS_CACHE_LINE, bytes ? bytes : 1))
    return NULL;
  return counted(pointer);
}

void *shs_os_realloc(void *pointer, size_t bytes) {
  if (SHS_FAULT("realloc"))
    return NULL;
  return pointer ? realloc(pointer, bytes ? bytes : 1) : counted(malloc(bytes ? bytes : 1));
}

void shs_os_prefer_huge_pages(void *pointer, size_t bytes) {
  size_t lead = (uintptr_t)pointer % shs_os_page_size();
  (void)madvise((char *)pointer - lead, lead + bytes, MADV_HUGEPAGE);
}

void shs_os_free(void *pointer) {
  SHS_COUNT_ALLOCATIONS(-(pointer != NULL));
  free(pointer);
}

int64_t shs_os_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * SHS_SECOND + now.tv_nsec;
}

int shs_os_sleep_until(int64_t deadline) {
  struct timespec until = to_timespec(deadline);
  return -clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

/* For kernels and sandboxes without getrandom: distinct, though not secret. */
static uint64_t mix_clock_and_pid(void) {
  static _Atomic uint64_t calls;
  uint64_t bits = (uint64_t)shs_os_now() ^ ((uint64_t)getpid() << 40) ^ (uintptr_t)&calls;
  bits = (bits + atomic_fetch_add(&calls, 1)) * UINT64_C(0x9e3779b97f4a7c15);
  return bits ^ (bits >> 29);
}

uint64_t shs_os_random(void) {
  uint64_t bits;
  if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) == (ssize_t)sizeof bits)
    return bits;
  return mix_clock_and_pid();
}

int32_t shs_os_pid(void) {
  return getpid();
}

uint32_t shs_os_uid(void) {
  return geteuid();
}

size_t shs_os_page_size(void) {
  return (size_t)sysconf(_SC_PAGESIZE);
}

bool shs_os_trusted_variable(const char *name, char *value, size_t room) {
  const char *text = secure_getenv(name);
  return text != NULL && *text != '\0' && (size_t)snprintf(value, room, "%s", text) < room;
}

int shs_os_cpus_allowed(void) {
  /* Eight sets cover the 8,192 CPUs that Linux can be built for. */
  cpu_set_t sets[8];
  if (sched_getaffinity(0, sizeof sets, sets) == 0)
    return CPU_COUNT_S(sizeof sets, sets);
  long online = sysconf(_SC_NPROCESSORS_ONLN);
  return online > 0 ? (int)online : 1;
}

uint64_t shs_os_descriptor_limit(void) {
  struct rlimit limit;
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : 0;
}

static const char *cause_of(int status, char *text, size_t room) {
  if (status == -SHS_ENOPROC)
    return "/proc is not mounted";
#ifdef __GLIBC__
  return strerror_r(-status, text, room);
#else
  return strerror_r(-status, text, room) == 0 ? text : "Unknown error";
#endif
}

void shs_os_describe_error(int status, char *text, size_t room) {
  char buffer[96];
  const char *cause = cause_of(status, buffer, sizeof buffer);
  if (status == -EMFILE)
    (void)snprintf(text, room, "%s (the limit is %" PRIu64 " descriptors; see ulimit -n)", cause,
                   shs_os_descriptor_limit());
  else if (status == -ENOMEM)
    (void)snprintf(text, room, "%s (the limits are free memory, ulimit -v and vm.max_map_count)",
                   cause);
  else
    (void)snprintf(text, room, "%s%s", cause, status == -EFBIG ? " (see ulimit -f)" : "");
}
