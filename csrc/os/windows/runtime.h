/* The C runtime that the host's LuaJIT uses, which need not be this library's. Each runtime has its
 * own descriptors, buffers and layout of a FILE. */
#ifndef SHS_OS_WINDOWS_RUNTIME_H
#define SHS_OS_WINDOWS_RUNTIME_H

#include <stdio.h>

#include "os/windows/win32.h"

struct shs_win32_runtime {
  int (*flush)(FILE *file);
  int (*descriptor_of)(FILE *file);
  int (*seek)(FILE *file, int64_t offset, int origin);
  size_t (*read)(void *to, size_t size, size_t count, FILE *file);
  int (*write)(int descriptor, const void *from, unsigned bytes);
  intptr_t (*handle_of)(int descriptor);
  /* Only the Universal CRT has these. */
  FILE *(*standard_stream)(unsigned number);
  int (*buffer_of)(FILE *file, char ***base, char ***next, int **count);
  /* For this thread in the Universal CRT, and otherwise for the process. It may be NULL. */
  void *(*set_misuse_handler)(void *handler);
};

/* That of lua51.dll, or this library's in a process with no such DLL. NULL if LuaJIT was linked
 * with a private copy of one, which nothing else can call. */
const struct shs_win32_runtime *shs_win32_runtime(void);
/* None unless the descriptor is open in that runtime. */
struct shs_os_handle shs_win32_handle_in_runtime(int descriptor);

#endif
