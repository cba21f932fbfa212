/* Paths as Windows takes them. */
#ifndef SHS_OS_WINDOWS_FILES_PATH_H
#define SHS_OS_WINDOWS_FILES_PATH_H

#include "os/file.h"
#include "os/windows/win32.h"

#define SHS_WIN32_SHARE_ALL (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)

/* From UTF-8 to an absolute path that may be longer than MAX_PATH. It starts with \\.\ if it names
 * a device or a pipe, and otherwise with \\?\. */
int shs_win32_path(const char *path, wchar_t full[static SHS_MAX_PATH]);
/* The same form for an open file, with no symbolic link in it. */
int shs_win32_path_of(struct shs_os_handle file, wchar_t full[static SHS_MAX_PATH]);

/* CreateFile, leaving others free to read, write, rename and remove the file, as POSIX does. A
 * directory gives -EISDIR, unless `flags` has FILE_FLAG_BACKUP_SEMANTICS. A file that is removed
 * but still open gives -ENOENT, or -EBUSY to CREATE_NEW. After -ENOENT or -EBUSY, GetLastError has
 * the exact cause. */
int shs_win32_open(const wchar_t *path, DWORD access, SECURITY_ATTRIBUTES *security,
                   DWORD disposition, DWORD flags, struct shs_os_handle *file);
/* The rights that a handle was opened with; none if it is not one. */
DWORD shs_win32_access_of(struct shs_os_handle handle);

#endif
