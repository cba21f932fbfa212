/* What can be done with a descriptor of any kind. */
#ifndef SHS_OS_DESCRIPTOR_H
#define SHS_OS_DESCRIPTOR_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>

/* Not /proc/self, which is empty once the first thread of a process has ended. */
#define SHS_OWN_DESCRIPTORS "/proc/thread-self/fd"
#define SHS_STANDARD_ERROR 2
/* The errno that stands for a missing /proc. */
#define SHS_ENOPROC ENOMEDIUM
/* Room for a path in /proc that has a pid and a descriptor in it. */
#define SHS_PROC_PATH_ROOM 48

/* Moves a fresh descriptor above 2, where a host that closed its standard streams cannot write to
 * it by accident. Takes the result of a system call, so -1 gives -errno. */
int shs_os_lift(int fd);
int shs_os_duplicate(int fd);
/* A negative `fd` is allowed. */
void shs_os_close(int fd);
/* Closes `fd`, and gives -errno as the failed call before it left it. */
int shs_os_close_after_failure(int fd);
void shs_os_close_on_exec(int fd);
bool shs_os_is_open(int fd);

/* A path that leads to the file behind one of this process's descriptors. */
void shs_os_descriptor_path(int fd, char path[static SHS_PROC_PATH_ROOM]);

/* The status of a failure to open a path in /proc, which is -SHS_ENOPROC if that is not mounted. */
int shs_os_proc_failure(int status);

#endif
