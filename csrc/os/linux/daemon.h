/* Starting a daemon, and being one. */
#ifndef SHS_OS_LINUX_DAEMON_H
#define SHS_OS_LINUX_DAEMON_H

#include <stdbool.h>

bool shs_os_is_program(const char *path);

/* Starts a program in a session of its own, and returns a socket that is its standard output. The
 * caller gains no child and gets no SIGCHLD, unless it is one that adopts orphans. Safe among
 * threads, and no fork handler runs. */
int shs_os_daemon_start(const char *const arguments[]);

/* In the daemon: takes a title, and closes what it inherited, but for the standard streams. */
void shs_os_daemon_settle(const char *title);
/* Flushes standard output, and points it at /dev/null. */
void shs_os_daemon_fall_silent(void);

#endif
