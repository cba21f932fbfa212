/* Paths as Windows takes them. */
#ifndef SHS_OS_WINDOWS_FILES_PATH_H
#define SHS_OS_WINDOWS_FILES_PATH_H

#include "os/file.h"
#include "os/windows/win32.h"

#define SHS_WIN32_SHARE_ALL (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)

/* From UTF-8 to an absolute path that may be longer than MAX_PATH. It starts with \\.\ if it names
 * a device or a pipe, and otherwise with \\?\. */
int shs_win32_path(const char *path, wchar_t full[static SHS_MAX_PATH]);

#endif
