#include "os/memory.h"

#include <wchar.h>

#include "os/probe.h"
#include "os/region.h"
#include "os/windows/files/path.h"
#include "os/windows/memory/views.h"

#include <psapi.h>

size_t shs_os_map_alignment(void) {
  return SHS_OS_REGION_ALIGNMENT;
}

/* An empty file cannot be mapped. */
static int reserve_address(void **address) {
  *address = SHS_FAULT("mmap") ? NULL : VirtualAlloc(NULL, 1, MEM_RESERVE, PAGE_NOACCESS);
  return *address != NULL ? 0 : -ENOMEM;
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
  return status;
}

int shs_os_map_over(struct shs_os_handle file, uint64_t offset, size_t bytes, void *address) {
  (void)file, (void)offset, (void)bytes, (void)address;
  return -EOPNOTSUPP;
}

/* Fails if the file has been removed, and then there is nothing to make durable. */
static int open_mapped_file(void *address, struct shs_os_handle *file) {
  wchar_t path[SHS_MAX_PATH] = L"\\\\?\\GLOBALROOT";
  size_t length = wcslen(path);
  if (GetMappedFileNameW(GetCurrentProcess(), address, path + length,
                         (DWORD)(SHS_MAX_PATH - length)) == 0)
    return shs_win32_failure();
  return shs_win32_open(path, GENERIC_WRITE, NULL, OPEN_EXISTING, 0, file);
}

/* Flushing the view starts the writes, and only flushing the file waits for the disk. */
int shs_os_flush_mapping(void *address, size_t bytes) {
  struct shs_os_handle file = SHS_NO_HANDLE;
  if (SHS_FAULT("msync"))
    return -EIO;
  if (!FlushViewOfFile(address, bytes))
    return shs_win32_failure();
  int status = open_mapped_file(address, &file);
  if (status == 0 && !FlushFileBuffers(shs_win32_of(file)))
    status = shs_win32_failure();
  shs_os_handle_close(&file);
  return status == -ENOENT || status == -EACCES || status == -EBUSY ? 0 : status;
}

bool shs_os_limits_addresses(void) {
  return false;
}
