/* Starting, watching and ending processes. */
#ifndef SHS_OS_PROCESS_H
#define SHS_OS_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A child of the host's process. The host may reap it, so its pid alone may come to mean another.
 */
struct shs_os_child {
  int32_t pid;
  int fd; /* turns readable when it ends; -1 on a kernel without such descriptors */
};

/* Both start the child with every signal blocked. In a forked child `pid` is 0. */
int shs_os_child_fork(struct shs_os_child *child);
/* The program is looked for on PATH. It inherits `fds`, whether close-on-exec or not. */
int shs_os_child_spawn(struct shs_os_child *child, const char *const arguments[], const int *fds,
                       size_t count);
bool shs_os_child_has_ended(const struct shs_os_child *child);
/* Lets it go on if it was stopped, waits for its end, and closes `fd`. */
void shs_os_child_reap(struct shs_os_child *child);

/* The path of this process's program, or "" if it is unknown. */
void shs_os_program_path(char *path, size_t room);
void shs_os_set_title(const char *title);
/* Writes out what the process has buffered, and ends it without the host's exit handlers. */
_Noreturn void shs_os_leave(int status);
/* Cheap when standard output has nothing buffered. */
void shs_os_flush_output(void);

/* Puts a descriptor that nothing can be done with in the place of each pipe and socket above 2,
 * apart from `kept`. Its number then stays in use, so a stale write cannot reach another file. */
int shs_os_drop_pipes_and_sockets(const int *kept, size_t count);
void shs_os_close_on_exec(int fd);
bool shs_os_is_open(int fd);

/* What a single-threaded process waits on when it looks after children of its own. */
struct shs_os_watch {
  int32_t parent;
  int parent_fd, signal_fd;
};

enum shs_os_news {
  SHS_NEWS_PARENT_ENDED = 1,
  SHS_NEWS_CONTINUED = 2, /* this process was stopped, and goes on */
};

/* Drops the handlers that the process inherited, and leaves it deaf to all but job control. */
int shs_os_watch_open(struct shs_os_watch *watch, int32_t parent);
/* Returns news once a child or the parent has ended, `fd` is readable or the deadline has come. */
unsigned shs_os_watch_wait(const struct shs_os_watch *watch, int fd, int64_t deadline);
/* A child that dies with this process and ignores SIGINT and SIGTERM. Gives its pid, or 0 in it. */
int32_t shs_os_watch_fork(const struct shs_os_watch *watch);
/* Gives the pid of a child that has ended, or 0. `ending` is its exit status, or minus the signal.
 */
int32_t shs_os_watch_reap(bool waits, int *ending);
/* Only for a child of the watch that has not been reaped. */
void shs_os_watch_kill(int32_t pid);
/* "SEGV" for SIGSEGV; NULL for a signal with no name. */
const char *shs_os_signal_name(int signal);

#endif
