/* What the system shows of processes: who they are, and what they map and have open. */
#ifndef SHS_OS_LINUX_PROCFS_H
#define SHS_OS_LINUX_PROCFS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A process, told from any that has its pid later by the time at which it started. */
struct shs_os_identity {
  uint64_t process;
  uint32_t space; /* the pid namespace; 0 if the process cannot be identified */
};

enum shs_os_life { SHS_ALIVE, SHS_DEAD, SHS_OUT_OF_SIGHT };

struct shs_os_identity shs_os_identity(void);
/* -errno when the question could not be put. */
int shs_os_life_of(struct shs_os_identity identity);

/* A thread of the process that has not begun to end, or 0. Once the first thread has ended, /proc
 * shows the process's descriptors and mappings only under the numbers of the others. */
int32_t shs_os_live_thread(int32_t pid);
/* Calls `attempt` with the pid and then, if that fails for that reason, with another thread. */
int shs_os_through_live_thread(int32_t pid, int (*attempt)(int32_t thread, const void *context),
                               const void *context);
/* The number of this process's pid namespace; 0 if it is unknown. */
uint32_t shs_os_pid_space(void);

int shs_os_each_process(int (*visit)(int pid, void *context), void *context);
/* Both visit the processes that this user may inspect, in turn, until a visit gives a negative
 * status. The first reports each mapping of a file on `device`. */
int shs_os_each_mapping(uint64_t device, int (*visit)(int32_t pid, uint64_t inode, void *context),
                        void *context);
/* Reports each descriptor of an anonymous file whose label starts with `prefix`. */
int shs_os_each_anonymous_file(const char *prefix,
                               int (*visit)(int32_t pid, int fd, const char *label, void *context),
                               void *context);

/* The most mappings that a process may have. */
int shs_os_mapping_limit(void);

/* The absolute directory of the library or program that this code is part of. */
int shs_os_own_directory(char *directory, size_t room);

#endif
