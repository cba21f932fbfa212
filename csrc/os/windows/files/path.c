#include "os/windows/files/path.h"

#include <wchar.h>

int shs_win32_path(const char *path, wchar_t full[static SHS_MAX_PATH]) {
  wchar_t wide[SHS_MAX_PATH], plain[SHS_MAX_PATH - sizeof "\\\\?\\UNC"];
  int status = *path == '\0' ? -ENOENT : shs_win32_widen(path, wide, ARRAYSIZE(wide));
  if (status < 0)
    return status;
  DWORD length = GetFullPathNameW(wide, ARRAYSIZE(plain), plain, NULL);
  if (length == 0 || length >= ARRAYSIZE(plain))
    return length == 0 ? shs_win32_failure() : -ENAMETOOLONG;
  bool has_two_slashes = plain[0] == L'\\' && plain[1] == L'\\';
  if (has_two_slashes && (plain[2] == L'?' || plain[2] == L'.') && plain[3] == L'\\')
    wcscpy(full, plain);
  else
    wcscat(wcscpy(full, has_two_slashes ? L"\\\\?\\UNC" : L"\\\\?\\"), plain + has_two_slashes);
  return 0;
}
