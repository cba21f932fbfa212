#include "os/program.h"

#include <stdlib.h>
#include <wchar.h>

#include "os/system.h"
#include "os/windows/win32.h"

/* The C runtime's own parser, which no header declares. */
int __wgetmainargs(int *count, wchar_t ***arguments, wchar_t ***environment, int expands,
                   int *mode);

static UINT usual_code_page;

static void restore_code_page(void) {
  SetConsoleOutputCP(usual_code_page);
}

void shs_os_program_prints_names(void) {
  usual_code_page = GetConsoleOutputCP();
  if (usual_code_page != 0 && atexit(restore_code_page) == 0)
    SetConsoleOutputCP(CP_UTF8);
}

int shs_os_program_begin(int *count, char ***arguments) {
  wchar_t **wide, **environment;
  int mode = 0, status = 0;
  if (__wgetmainargs(count, &wide, &environment, false, &mode) != 0 ||
      (*arguments = shs_os_alloc_zeroed((size_t)*count + 1, sizeof **arguments)) == NULL)
    return -ENOMEM;
  for (int i = 0; i < *count && status == 0; i++) {
    size_t room = 3 * wcslen(wide[i]) + 1;
    (*arguments)[i] = shs_os_alloc(room);
    status = (*arguments)[i] == NULL ? -ENOMEM : shs_win32_narrow(wide[i], (*arguments)[i], room);
  }
  return status;
}
