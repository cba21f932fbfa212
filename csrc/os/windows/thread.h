/* Threads that nobody joins, for code that is built only on Windows. */
#ifndef SHS_OS_WINDOWS_THREAD_H
#define SHS_OS_WINDOWS_THREAD_H

int shs_win32_run_detached(void (*run)(void));

#endif
