/* Starting a process in a job object of its own. */
#ifndef SHS_OS_WINDOWS_PROCESS_LAUNCH_H
#define SHS_OS_WINDOWS_PROCESS_LAUNCH_H

#include <stdatomic.h>

#include "os/process.h"
#include "os/windows/win32.h"

/* The longest command line, with its terminating zero. */
#define SHS_COMMAND_LINE_ROOM 32767

struct shs_launch {
  const wchar_t *program; /* NULL to look for the command line's first word */
  wchar_t *command_line;
  HANDLE error_stream;
  _Atomic int32_t *pid; /* if not NULL, it is set before the child runs */
};

/* Sets the child's pid, process and group. It inherits the standard streams and nothing else. */
int shs_win32_launch(const struct shs_launch *launch, struct shs_os_child *child);
/* Closes the handles of a child that has ended, and kills what it started unless `spares`. */
void shs_win32_bury(struct shs_os_child *child, bool spares);
/* Whether an exit status is the code of an exception that nothing handled. */
static inline bool shs_win32_is_crash(DWORD status) {
  return (status & 0xf0000000) == 0xc0000000 || status == STATUS_BREAKPOINT;
}

#endif
