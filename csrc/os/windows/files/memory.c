#include "os/memory.h"

#include "os/probe.h"
#include "os/region.h"
#include "os/windows/memory/views.h"
#include "os/windows/win32.h"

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

/* Flushing the view starts the writes, and only flushing the file waits for the disk. */
int shs_os_flush_mapping(void *address, size_t bytes) {
  if (SHS_FAULT("msync"))
    return -EIO;
  if (!FlushViewOfFile(address, bytes) ||
      !FlushFileBuffers(shs_win32_of(shs_win32_file_of_view(address))))
    return shs_win32_failure();
  return 0;
}

bool shs_os_limits_addresses(void) {
  return false;
}
