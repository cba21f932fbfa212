#include "os/assert.h"

#if SHSTORE_ASSERTIONS
#include <stdio.h>
#include <string.h>

#include "os/windows/win32.h"

/* abort() would show a dialog, and a supervisor's stderr is not its standard error. */
void shs_os_assertion_failed(const char *condition, const char *file, int line) {
  char text[1024];
  DWORD written;
  (void)snprintf(text, sizeof text, "shstore: %s:%d: assertion failed: %s\n", file, line,
                 condition);
  WriteFile(GetStdHandle(STD_ERROR_HANDLE), text, (DWORD)strlen(text), &written, NULL);
  for (;;)
    TerminateProcess(GetCurrentProcess(), STATUS_ASSERTION_FAILURE);
}
#endif
