#include "os/windows/files/path.h"

#include <wchar.h>
#include <winternl.h>

#include "os/probe.h"

#define LONGEST_NAME 255
#define DELETE_PENDING ((NTSTATUS)0xc0000056)

/* From ntdll. Only this tells a removed file from a forbidden one: both deny access. */
NTSTATUS NTAPI RtlGetLastNtStatus(void);

/* Windows would only call such a path invalid. */
static bool has_long_name(const wchar_t *path) {
  for (size_t length; *path != L'\0'; path += length + (path[length] != L'\0'))
    if ((length = wcscspn(path, L"\\")) > LONGEST_NAME)
      return true;
  return false;
}

int shs_win32_path(const char *path, wchar_t full[static SHS_MAX_PATH]) {
  wchar_t wide[SHS_MAX_PATH], plain[SHS_MAX_PATH - sizeof "\\\\?\\UNC"];
  int status = *path == '\0' ? -ENOENT : shs_win32_widen(path, wide, ARRAYSIZE(wide));
  if (status < 0)
    return status;
  DWORD length = GetFullPathNameW(wide, ARRAYSIZE(plain), plain, NULL);
  if (length == 0 || length >= ARRAYSIZE(plain) || has_long_name(plain))
    return length == 0 ? shs_win32_failure() : -ENAMETOOLONG;
  bool has_two_slashes = plain[0] == L'\\' && plain[1] == L'\\';
  if (has_two_slashes && (plain[2] == L'?' || plain[2] == L'.') && plain[3] == L'\\')
    wcscpy(full, plain);
  else
    wcscat(wcscpy(full, has_two_slashes ? L"\\\\?\\UNC" : L"\\\\?\\"), plain + has_two_slashes);
  return 0;
}

int shs_win32_path_of(struct shs_os_handle file, wchar_t full[static SHS_MAX_PATH]) {
  DWORD length = GetFinalPathNameByHandleW(shs_win32_of(file), full, SHS_MAX_PATH,
                                           FILE_NAME_NORMALIZED | VOLUME_NAME_DOS);
  return length == 0 ? shs_win32_failure() : length >= SHS_MAX_PATH ? -ENAMETOOLONG : 0;
}

int shs_win32_open(const wchar_t *path, DWORD access, SECURITY_ATTRIBUTES *security,
                   DWORD disposition, DWORD flags, struct shs_os_handle *file) {
  *file = SHS_NO_HANDLE;
  if (SHS_FAULT("open"))
    return -EMFILE;
  /* The last two keep a pipe's server from acting as this user. */
  flags |= SECURITY_SQOS_PRESENT | SECURITY_IDENTIFICATION;
  int status = shs_win32_adopt(
      CreateFileW(path, access, SHS_WIN32_SHARE_ALL, security, disposition, flags, NULL), file);
  if (status != -EACCES)
    return status;
  if (RtlGetLastNtStatus() == DELETE_PENDING) {
    SetLastError(ERROR_DELETE_PENDING);
    return disposition == CREATE_NEW ? -EBUSY : -ENOENT;
  }
  DWORD attributes = GetFileAttributesW(path);
  bool is_directory =
      attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
  return !is_directory ? status : disposition == CREATE_NEW ? -EEXIST : -EISDIR;
}

DWORD shs_win32_access_of(struct shs_os_handle handle) {
  PUBLIC_OBJECT_BASIC_INFORMATION basic;
  if (!NT_SUCCESS(
          NtQueryObject(shs_win32_of(handle), ObjectBasicInformation, &basic, sizeof basic, NULL)))
    return 0;
  return basic.GrantedAccess;
}

/* Only on a drive, or in the form of Linux. A path in an untrusted handle must not make this
 * process call another machine.
 */
bool shs_os_path_is_absolute(const char *path) {
  char letter = (char)(path[0] | ' ');
  if (path[0] == '/')
    return path[1] != '/' && path[1] != '\\';
  return letter >= 'a' && letter <= 'z' && path[1] == ':' && path[2] == '\\';
}

int shs_os_path_resolve(const char *path, char resolved[SHS_MAX_PATH]) {
  wchar_t wide[SHS_MAX_PATH];
  struct shs_os_handle file = SHS_NO_HANDLE;
  int status = shs_win32_path(path, wide);
  if (status == 0)
    status = shs_win32_open(wide, 0, NULL, OPEN_EXISTING, 0, &file);
  /* Some drives cannot say, and then the path is taken as it was given. */
  if (status == 0 && shs_win32_path_of(file, wide) < 0)
    status = shs_win32_path(path, wide);
  shs_os_handle_close(&file);
  if (status == 0)
    status = shs_win32_narrow(wide + wcslen(L"\\\\?\\"), resolved, SHS_MAX_PATH);
  return status == 0 && !shs_os_path_is_absolute(resolved) ? -EXDEV : status;
}

/* DeleteFile refuses a file that is mapped. Such a one is marked to go with its last handle.
 * Neither way follows a symbolic link. */
int shs_os_path_remove(const char *path) {
  wchar_t wide[SHS_MAX_PATH];
  int status = shs_win32_path(path, wide);
  if (status < 0)
    return status;
  if (DeleteFileW(wide))
    return 0;
  status = shs_win32_failure();
  struct shs_os_handle file;
  if (shs_win32_open(wide, DELETE, NULL, OPEN_EXISTING,
                     FILE_FLAG_DELETE_ON_CLOSE | FILE_FLAG_OPEN_REPARSE_POINT, &file) < 0)
    return status;
  shs_os_handle_close(&file);
  return 0;
}

const char *shs_os_shm_directory(void) {
  return NULL;
}
