/* Descriptors, for code that is built only on Linux. A function that opens one returns it, or a
 * negative status. Each is close-on-exec and above 2. */
#ifndef SHS_OS_LINUX_DESCRIPTOR_H
#define SHS_OS_LINUX_DESCRIPTOR_H

#include <unistd.h>

#include "os/file.h"

/* glibc has it, and musl does not. */
#ifndef TEMP_FAILURE_RETRY
#define TEMP_FAILURE_RETRY(call)                                                                   \
  __extension__({                                                                                  \
    long result_;                                                                                  \
    do                                                                                             \
      result_ = (long)(call);                                                                      \
    while (result_ == -1 && errno == EINTR);                                                       \
    result_;                                                                                       \
  })
#endif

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

/* An O_PATH descriptor, which fixes which file is meant without the effects that opening a device
 * or a pipe has. */
int shs_os_locate(const char *path);
/* A new open file description, with locks of its own, for a descriptor that may be an O_PATH one.
 */
int shs_os_file_reopen(int fd, int flags);
/* A new memfd of mode 0600 that can grow but never shrink. */
int shs_os_anonymous_file(const char *label);

/* Enough to know a file that is in memory, where inode numbers are not soon used again. */
struct shs_file_info {
  uint64_t device, inode, size;
  uint32_t uid, links;
  bool regular;
};
int shs_os_file_info(int fd, struct shs_file_info *info);
/* A symbolic link is not followed. */
int shs_os_path_info(const char *path, struct shs_file_info *info);

/* Whether writing that range is within RLIMIT_FSIZE. Otherwise it would raise SIGXFSZ. */
bool shs_os_file_may_reach(uint64_t offset, uint64_t bytes);

enum shs_file_lock { SHS_UNLOCKED, SHS_LOCK_SHARED, SHS_LOCK_EXCLUSIVE };
/* Never waits: -EAGAIN, after which the descriptor has no lock at all. A lock lasts while any copy
 * of the descriptor, or any mapping made from it, does. */
int shs_os_file_lock(int fd, enum shs_file_lock lock);

#endif
