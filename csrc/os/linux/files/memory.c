#include "os/memory.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "os/linux/handle.h"
#include "os/probe.h"
#include "os/system.h"

size_t shs_os_map_alignment(void) {
  return shs_os_page_size();
}

static size_t at_least_one(size_t bytes) {
  return bytes > 0 ? bytes : 1;
}

int shs_os_map(struct shs_os_handle file, uint64_t offset, size_t bytes, enum shs_map_mode mode,
               void **address) {
  if (SHS_FAULT("mmap"))
    return -ENOMEM;
  void *mapped =
      mmap(NULL, at_least_one(bytes), mode == SHS_MAP_READ ? PROT_READ : PROT_READ | PROT_WRITE,
           mode == SHS_MAP_PRIVATE ? MAP_PRIVATE : MAP_SHARED, shs_fd_of(file), (off_t)offset);
  if (mapped == MAP_FAILED)
    return -errno;
  *address = mapped;
  return 0;
}

/* Not with MAP_FIXED, which unmaps the old pages even if the file then refuses to be written. */
int shs_os_map_over(struct shs_os_handle file, uint64_t offset, size_t bytes, void *address) {
  void *fresh = NULL;
  bytes = at_least_one(bytes);
  int status = shs_os_map(file, offset, bytes, SHS_MAP_SHARED, &fresh);
  if (status < 0 || mremap(fresh, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, address) == address)
    return status;
  status = -errno;
  munmap(fresh, bytes);
  return status;
}

void shs_os_unmap(void *address, size_t bytes) {
  munmap(address, at_least_one(bytes));
}

int shs_os_flush_mapping(void *address, size_t bytes) {
  if (SHS_FAULT("msync"))
    return -EIO;
  size_t lead = (uintptr_t)address % shs_os_page_size();
  return msync((char *)address - lead, lead + bytes, MS_SYNC) == 0 ? 0 : -errno;
}

bool shs_os_limits_addresses(void) {
  struct rlimit limit;
  return getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
}
