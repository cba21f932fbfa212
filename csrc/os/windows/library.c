#include "os/library.h"

#include <stdio.h>
#include <string.h>

#include "os/error.h"
#include "os/probe.h"
#include "os/windows/win32.h"

#define PATH_ROOM 4096

/* LoadLibrary wants backslashes. Gives whether the path has any, or a failure. */
static int widen_path(const char *path, wchar_t wide[PATH_ROOM]) {
  int status = shs_win32_widen(path, wide, PATH_ROOM);
  for (wchar_t *at = wide; status >= 0 && *at != L'\0'; at++) {
    if (*at == L'/' || *at == L'\\') {
      *at = L'\\';
      status = true;
    }
  }
  return status;
}

/* A library's own imports are looked for beside it, which takes an absolute path. */
static int load(const char *path, HMODULE *library) {
  wchar_t wide[PATH_ROOM], full[PATH_ROOM];
  int has_folder = SHS_FAULT("dlopen") ? -ENOMEM : widen_path(path, wide);
  if (has_folder < 0)
    return has_folder;
  DWORD length = has_folder ? GetFullPathNameW(wide, PATH_ROOM, full, NULL) : 1, mode;
  if (length == 0 || length >= PATH_ROOM)
    return -ENAMETOOLONG;
  /* Otherwise a bad file would show a dialog. */
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);
  *library =
      has_folder ? LoadLibraryExW(full, NULL, LOAD_WITH_ALTERED_SEARCH_PATH) : LoadLibraryW(wide);
  int status = *library != NULL ? 0 : shs_win32_failure();
  SetThreadErrorMode(mode, NULL);
  return status;
}

void *shs_os_library_open(const char *path, const char **reason) {
  static _Thread_local char text[512];
  HMODULE library = NULL;
  int status = load(path, &library);
  if (status < 0) {
    char cause[128];
    shs_os_describe_error(status, cause, sizeof cause);
    (void)snprintf(text, sizeof text, "%.380s: %s", path, cause);
    *reason = text;
  }
  return library;
}

bool shs_os_library_is_loaded(const char *path) {
  wchar_t wide[PATH_ROOM];
  return widen_path(path, wide) >= 0 && GetModuleHandleW(wide) != NULL;
}

bool shs_os_library_function(void *library, const char *name, void *slot) {
  FARPROC address = GetProcAddress(library, name);
  memcpy(slot, &address, sizeof address);
  return address != NULL;
}

/* No process here is forked, so OpenMP has all its threads. */
void shs_os_limit_openmp(void) {
}
