#include "os/file.h"

#include "os/probe.h"
#include "os/system.h"
#include "os/windows/files/path.h"

static uint64_t join(DWORD high, DWORD low) {
  return (uint64_t)high << 32 | low;
}

int shs_os_file_open(const char *path, int flags, struct shs_os_handle *file) {
  wchar_t wide[SHS_MAX_PATH];
  bool is_new = (flags & SHS_OPEN_NEW) != 0;
  *file = SHS_NO_HANDLE;
  int status = shs_win32_path(path, wide);
  if (status < 0)
    return status;
  return shs_win32_open(wide, GENERIC_READ | ((flags & SHS_OPEN_WRITE) != 0 ? GENERIC_WRITE : 0),
                        is_new ? shs_win32_user_only() : NULL, is_new ? CREATE_NEW : OPEN_EXISTING,
                        (flags & SHS_OPEN_NO_SYMLINK) != 0 ? FILE_FLAG_OPEN_REPARSE_POINT : 0,
                        file);
}

int shs_os_file_create_anonymous(const char *label, struct shs_os_handle *file) {
  (void)label;
  *file = SHS_NO_HANDLE;
  return -EOPNOTSUPP;
}

int shs_os_file_seal(struct shs_os_handle file) {
  (void)file;
  return -EOPNOTSUPP;
}

bool shs_os_file_allows(struct shs_os_handle file, bool writing) {
  DWORD needed = FILE_READ_DATA | (writing ? FILE_WRITE_DATA : 0);
  return (shs_win32_access_of(file) & needed) == needed;
}

/* NTFS puts a count of reuses in a file's index, and any program may set the time of its birth, so
 * that is left unknown. Only a file that was made sparse or compressed can lack space of its own.
 */
int shs_os_file_examine(struct shs_os_handle file, struct shs_file_facts *facts) {
  BY_HANDLE_FILE_INFORMATION found;
  if (SHS_FAULT("statx"))
    return -ENOMEM;
  *facts = (struct shs_file_facts){.uid = shs_os_uid()};
  DWORD type = GetFileType(shs_win32_of(file));
  if (type != FILE_TYPE_DISK)
    return type == FILE_TYPE_UNKNOWN ? -EBADF : 0;
  if (!GetFileInformationByHandle(shs_win32_of(file), &found))
    return shs_win32_failure();
  facts->id.device = found.dwVolumeSerialNumber;
  facts->id.inode = join(found.nFileIndexHigh, found.nFileIndexLow);
  facts->allocated = facts->size = join(found.nFileSizeHigh, found.nFileSizeLow);
  facts->links = found.nNumberOfLinks;
  facts->directory = (found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
  facts->regular = !facts->directory;
  return 0;
}

int shs_os_path_examine(const char *path, struct shs_file_facts *facts) {
  wchar_t wide[SHS_MAX_PATH];
  struct shs_os_handle file;
  *facts = (struct shs_file_facts){0};
  int status = shs_win32_path(path, wide);
  if (status < 0 || wide[2] == L'.')
    return status;
  status = shs_win32_open(wide, 0, NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, &file);
  if (status == 0)
    status = shs_os_file_examine(file, facts);
  shs_os_handle_close(&file);
  return status;
}

/* On ReFS, only this longer id is unique. */
uint64_t shs_os_file_serial(struct shs_os_handle file) {
  FILE_ID_INFO found;
  if (!GetFileInformationByHandleEx(shs_win32_of(file), FileIdInfo, &found, sizeof found))
    return 0;
  return shs_digest(&found, sizeof found);
}

uint64_t shs_os_file_room(struct shs_os_handle file) {
  wchar_t wide[SHS_MAX_PATH];
  ULARGE_INTEGER available;
  wchar_t *slash = shs_win32_path_of(file, wide) == 0 ? wcsrchr(wide, L'\\') : NULL;
  if (slash == NULL)
    return UINT64_MAX;
  slash[1] = L'\0';
  return GetDiskFreeSpaceExW(wide, &available, NULL, NULL) ? available.QuadPart : UINT64_MAX;
}

/* Making a larger section is the one way to grow a file that is mapped, and it never shrinks one
 * that another process has just grown. */
int shs_os_file_allocate(struct shs_os_handle file, uint64_t offset, uint64_t bytes) {
  uint64_t end = offset + bytes;
  struct shs_os_handle section;
  if (SHS_FAULT("fallocate"))
    return -ENOSPC;
  if (end == 0)
    return 0;
  int status = shs_win32_adopt(CreateFileMappingW(shs_win32_of(file), NULL, PAGE_READWRITE,
                                                  (DWORD)(end >> 32), (DWORD)end, NULL),
                               &section);
  shs_os_handle_close(&section);
  return status;
}

int shs_os_file_truncate(struct shs_os_handle file, uint64_t size) {
  FILE_END_OF_FILE_INFO end = {.EndOfFile.QuadPart = (LONGLONG)size};
  if (!SetFileInformationByHandle(shs_win32_of(file), FileEndOfFileInfo, &end, sizeof end))
    return shs_win32_failure();
  return 0;
}
