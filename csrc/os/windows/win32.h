/* Between the os layer's forms and those of Windows, for code that is built only there. */
#ifndef SHS_OS_WINDOWS_WIN32_H
#define SHS_OS_WINDOWS_WIN32_H

#include <errno.h>
#include <stddef.h>
#include <windows.h>

#include "os/handle.h"

/* The exit status of a process that this library kills. */
#define SHS_WIN32_KILLED 137
/* Ctrl-C ends no wait, so a long one gives -EINTR this often, in milliseconds. */
#define SHS_WIN32_WAIT_SLICE 200

/* NULL for none. Only the low 32 bits of a handle are significant. */
static inline HANDLE shs_win32_of(struct shs_os_handle handle) {
  return shs_os_handle_is_set(handle) ? LongToHandle(shs_os_handle_number(handle)) : NULL;
}

/* None for NULL and INVALID_HANDLE_VALUE. */
static inline struct shs_os_handle shs_win32_handle(HANDLE native) {
  return native == NULL ? SHS_NO_HANDLE : shs_os_handle_from_number(HandleToLong(native));
}

/* The negative errno for one of Windows' error codes, and for this thread's last. Never 0. */
int shs_win32_status(DWORD error);
int shs_win32_failure(void);
/* Takes what a call that opens something returned. Gives 0 and the handle, or why there is none. */
int shs_win32_adopt(HANDLE native, struct shs_os_handle *handle);

/* Between UTF-8 and UTF-16: 0, -EILSEQ or -ENAMETOOLONG. `room` counts elements. */
int shs_win32_widen(const char *text, wchar_t *wide, size_t room);
int shs_win32_narrow(const wchar_t *wide, char *text, size_t room);

/* This process's user. */
PSID shs_win32_user(void);
/* Makes an object that this user owns, that nobody else may open, and that no child inherits. */
SECURITY_ATTRIBUTES *shs_win32_user_only(void);

/* The time until a deadline, rounded up. It is INFINITE only for SHS_FOREVER. */
DWORD shs_win32_milliseconds(int64_t deadline);

/* One of NtQuerySystemInformation's tables, to be freed with shs_os_free. NULL after a failure. */
int shs_win32_system_table(int kind, void **table);

/* The library or program that this code is part of. */
HMODULE shs_win32_own_module(void);

#endif
