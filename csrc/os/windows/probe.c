#include "os/probe.h"

#ifdef SHSTORE_PROBES
#include "os/windows/win32.h"

/* From ntdll. No documented call suspends a whole process. */
LONG NTAPI NtSuspendProcess(HANDLE process);

struct shs_probe *shs_probe_map_plan(const char *path) {
  wchar_t wide[4096];
  if (shs_win32_widen(path, wide, ARRAYSIZE(wide)) < 0)
    return NULL;
  HANDLE file = CreateFileW(wide, GENERIC_READ | GENERIC_WRITE,
                            FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                            OPEN_EXISTING, 0, NULL);
  if (file == INVALID_HANDLE_VALUE)
    return NULL;
  HANDLE section = CreateFileMappingW(file, NULL, PAGE_READWRITE, 0, 0, NULL);
  CloseHandle(file);
  if (section == NULL)
    return NULL;
  struct shs_probe *plan = MapViewOfFile(section, FILE_MAP_WRITE, 0, 0, sizeof *plan);
  CloseHandle(section);
  return plan;
}

void shs_probe_halt(enum shs_probe_action action) {
  if (action == SHS_PROBE_KILL)
    TerminateProcess(GetCurrentProcess(), SHS_WIN32_KILLED);
  else
    NtSuspendProcess(GetCurrentProcess());
}
#endif
