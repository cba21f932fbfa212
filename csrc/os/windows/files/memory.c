#include "os/memory.h"

#include "os/assert.h"
#include "os/probe.h"
#include "os/region.h"
#include "os/system.h"
#include "os/windows/memory/views.h"
#include "os/windows/win32.h"

#define FLUSH_PATIENCE (60 * SHS_SECOND)

size_t shs_os_map_alignment(void) {
  return SHS_OS_REGION_ALIGNMENT;
}

/* An empty file cannot be mapped. */
static int reserve_address(void **address) {
  *address = SHS_FAULT("mmap") ? NULL : VirtualAlloc(NULL, 1, MEM_RESERVE, PAGE_NOACCESS);
  return *address != NULL ? 0 : -ENOMEM;
}

static int keep_for_flushing(struct shs_os_handle file, void *address, size_t bytes) {
  struct shs_os_handle copy;
  int status = shs_os_handle_duplicate(file, &copy);
  if (status == 0)
    shs_win32_set_file_of_view(address, copy);
  else
    shs_os_unmap(address, bytes);
  return status;
}

int shs_os_map(struct shs_os_handle file, uint64_t offset, size_t bytes, enum shs_map_mode mode,
               void **address) {
  if (bytes == 0)
    return reserve_address(address);
  struct shs_file_facts facts;
  struct shs_os_handle section;
  DWORD protection = mode == SHS_MAP_SHARED ? PAGE_READWRITE : PAGE_READONLY;
  int status = shs_os_file_examine(file, &facts);
  if (status == 0)
    status = shs_win32_adopt(CreateFileMappingW(shs_win32_of(file), NULL, protection, 0, 0, NULL),
                             &section);
  if (status != 0)
    return status;
  struct shs_win32_place place = {shs_digest(&facts.id, sizeof facts.id), offset};
  status = shs_win32_map_view(section, place, bytes, mode, address);
  shs_os_handle_close(&section);
  return status == 0 && mode == SHS_MAP_SHARED ? keep_for_flushing(file, *address, bytes) : status;
}

int shs_os_map_over(struct shs_os_handle file, uint64_t offset, size_t bytes, void *address) {
  (void)file, (void)offset, (void)bytes, (void)address;
  return -EOPNOTSUPP;
}

/* It is refused while the system is itself writing some of those pages. */
static int flush_view(void *address, size_t bytes) {
  int64_t deadline = shs_os_now() + FLUSH_PATIENCE;
  while (!FlushViewOfFile(address, bytes)) {
    DWORD error = GetLastError();
    if (error != ERROR_LOCK_VIOLATION || shs_os_now() >= deadline)
      return shs_win32_status(error);
    Sleep(1);
  }
  return 0;
}

/* Flushing the view starts the writes, and only flushing the file waits for the disk. */
int shs_os_flush_mapping(void *address, size_t bytes) {
  if (SHS_FAULT("msync"))
    return -EIO;
  struct shs_os_handle file = shs_win32_file_of_view(address);
  /* FlushFileBuffers needs the right to write. */
  SHS_ASSERT(shs_os_file_allows(file, true));
  int status = flush_view(address, bytes);
  if (status == 0 && !FlushFileBuffers(shs_win32_of(file)))
    status = shs_win32_failure();
  return status;
}

bool shs_os_limits_addresses(void) {
  return false;
}
