/* What a pool's supervisor needs: to start workers, to learn of their deaths, and to kill them.
 * The process has one thread of its own, and no other children.
 *
 * A worker dies with the supervisor. If it crashes or is killed, so are the programs that it
 * started. It ignores Ctrl-C and requests to terminate, which are for the host to answer. */
#ifndef SHS_OS_SUPERVISOR_H
#define SHS_OS_SUPERVISOR_H

#include <stdatomic.h>
#include <stddef.h>

#include "os/handle.h"

struct shs_os_supervision {
  int32_t parent;
  struct shs_os_handle link; /* the far end of a link from the parent */
  uint32_t most_workers;
  /* The workers get these and the link. Through no other handle can they disturb the parent. */
  const struct shs_os_handle *kept;
  size_t kept_count;
};
int shs_os_supervisor_begin(const struct shs_os_supervision *supervision);

enum shs_os_news {
  SHS_NEWS_PARENT_GONE = 1, /* it has ended, or closed the link */
  SHS_NEWS_CONTINUED = 2,   /* this process was stopped, and goes on */
};
/* Returns the news once a worker or the parent has ended, the link has been poked or the deadline
 * has come. If a terminal stops this process meanwhile, the workers are stopped with it. */
unsigned shs_os_supervisor_wait(int64_t deadline);

/* Forks a worker, in which this gives SHS_IN_WORKER. Where nothing forks, the worker runs this
 * process's command line afresh. Either way, `*pid` is set before the worker can read it. */
#define SHS_IN_WORKER 1
int shs_os_worker_start(_Atomic int32_t *pid);
/* The first call of a worker that was not forked. */
void shs_os_worker_begin(void);
/* Only for a worker that has not been reaped. */
void shs_os_worker_kill(int32_t pid);

struct shs_os_ending {
  bool was_killed; /* by another process, as opposed to crashing or exiting */
  char text[96];   /* such as "exit status 3" */
};
/* Gives the pid of a worker that has ended, or 0. */
int32_t shs_os_worker_reap(struct shs_os_ending *ending);
/* Waits for every worker to end. */
void shs_os_worker_reap_all(void);

#endif
