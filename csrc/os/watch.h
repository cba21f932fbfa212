/* What a single-threaded process waits on when it looks after children of its own. */
#ifndef SHS_OS_WATCH_H
#define SHS_OS_WATCH_H

#include <stdbool.h>
#include <stdint.h>

struct shs_os_watch {
  int32_t parent;
  uint32_t label; /* of its children's families */
  int parent_fd, signal_fd;
};

enum shs_os_news {
  SHS_NEWS_PARENT_ENDED = 1,
  SHS_NEWS_CONTINUED = 2, /* this process was stopped, and goes on */
};

/* Drops the handlers that the process inherited, and leaves it deaf to all but job control. */
int shs_os_watch_open(struct shs_os_watch *watch, int32_t parent);
/* Returns news once a child or the parent has ended, `fd` is readable or the deadline has come.
 * If a terminal stops this process meanwhile, the children's families are stopped with it. */
unsigned shs_os_watch_wait(const struct shs_os_watch *watch, int fd, int64_t deadline);
/* A child that dies with this process, heads a family (see family.h), and does nothing on SIGINT
 * and SIGTERM. Gives its pid, or 0 in it. */
int32_t shs_os_watch_fork(const struct shs_os_watch *watch);
/* Gives the pid of a child that has ended, or 0. `ending` is its exit status, or minus the signal,
 * in which case its family is killed too. */
int32_t shs_os_watch_reap(const struct shs_os_watch *watch, int *ending);
/* Waits for every child. If any was killed, all their families are. */
void shs_os_watch_reap_all(const struct shs_os_watch *watch);
/* Only for a child of the watch that has not been reaped. */
void shs_os_watch_kill(int32_t pid);
/* "SEGV" for SIGSEGV; NULL for a signal with no name. */
const char *shs_os_signal_name(int signal);

#endif
