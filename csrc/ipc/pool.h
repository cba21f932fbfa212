/* A pool of worker processes that run jobs made of bytes. One thread at a time may use a pool.
 *
 * The caller starts a supervisor, which starts the workers, reaps and replaces them, and enforces
 * the time limit. Jobs and results pass through the shared heap. */
#ifndef SHS_IPC_POOL_H
#define SHS_IPC_POOL_H

#include "core/message/incoming.h"
#include "os/link.h"

#define SHS_POOL_MAX_WORKERS 1024
#define SHS_POOL_MAX_KEPT_FDS 1024
/* A longer message travels in a heap block of its own. */
#define SHS_POOL_INLINE_BYTES 240
#define SHS_POOL_INVITATION_ROOM 48

struct shs_pool;
struct shs_job;
struct shs_loop;
struct shs_worker;

struct shs_pool_settings {
  uint32_t workers;    /* 0 makes a pool that only has a descriptor */
  int64_t job_timeout; /* 0 for none, as for `max_jobs` */
  uint64_t max_jobs, seed;
  bool scoped; /* each job is a scope */
  struct shs_outgoing init;
  const struct shs_os_handle *kept_fds;
  size_t kept_count;
};

/* A free worker takes the oldest job of the highest priority. Urgent jobs are the pool's own. */
enum shs_priority { SHS_LOW, SHS_NORMAL, SHS_HIGH, SHS_URGENT, SHS_PRIORITIES };

struct shs_job_settings {
  uint32_t worker; /* from 1, or 0 for any */
  enum shs_priority priority;
  int64_t time_limit; /* 0 for the pool's */
};

/* `done` and `failed` leave out cancelled jobs and the pool's own. */
struct shs_pool_stats {
  uint64_t pending, running, done, failed, restarts;
};

enum shs_outcome {
  SHS_JOB_RETURNED,
  SHS_JOB_RAISED,
  /* For the rest, the result is plain text and not an encoded message. */
  SHS_JOB_UNDELIVERED,
  SHS_JOB_DIED,
  SHS_JOB_TIMED_OUT,
  SHS_JOB_CANCELLED,
};

/* The memories that the caller retains for a job. One is kept with no allocation. */
struct shs_holding {
  size_t count;
  union {
    struct shs_memory *one, **many;
  };
};

struct shs_result {
  uint64_t number;
  uint32_t worker;
  enum shs_outcome outcome;
  struct shs_incoming message;

  /* The rest is the pool's. */
  struct shs_os_fd_batch batch;
  struct shs_descriptors descriptors;
  /* The message has no holds on the job's own memories, so `arguments` retains those. Its other
   * holds belong to the pool's control block, which `keeper` retains in case the pool stops. */
  struct shs_holding arguments;
  struct shs_memory *keeper;
  struct shs_result *next;
  bool is_counted;
};

struct shs_range {
  int64_t first, last;
};

/* The whole life of a worker. The process ends when it returns. */
typedef void shs_worker_main(struct shs_worker *worker, void *context);

/* The caller's side. */

int shs_pool_create(const struct shs_pool_settings *settings, struct shs_pool **made);
/* Starts the supervisor as a copy of this process. If there is a `disown`, the supervisor first
 * calls it to let go of inherited memories, apart from `kept`. */
int shs_pool_fork(struct shs_pool *pool, shs_worker_main *run, void *context,
                  int (*disown)(const struct shs_memory *kept));
/* Starts it as a program instead, which passes the invitation to shs_pool_accept. */
int shs_pool_invite(const struct shs_pool *pool, char invitation[SHS_POOL_INVITATION_ROOM]);
int shs_pool_spawn(struct shs_pool *pool, const char *const arguments[]);
/* Waits for that program to accept. -EINTR when it is time to look for signals. If the program ends
 * instead, the message has what it wrote to standard error. */
int shs_pool_await_acceptance(struct shs_pool *pool);
/* Becomes the supervisor, or a worker if the supervisor ran this program. Returns only if it
 * fails. */
int shs_pool_accept(const char *invitation, shs_worker_main *run, void *context);
/* Ends the workers, by killing them or by letting idle ones flush their output, and waits for that.
 * Jobs that had not finished are then collected as cancelled. Repeatable. */
void shs_pool_stop(struct shs_pool *pool, bool kills);
/* Kills the pool if it is this process's, and lets go of everything. */
void shs_pool_free(struct shs_pool *pool);

/* Whether this process is a forked copy of the pool's maker. It may then only free the pool. */
bool shs_pool_is_inherited(const struct shs_pool *pool);
/* Whether it is this process's, and has been started and not stopped. */
bool shs_pool_is_running(const struct shs_pool *pool);
/* 0 while the worker is being replaced. */
int32_t shs_pool_pid(const struct shs_pool *pool, uint32_t worker);
/* The jobs that shs_pool_collect has yet to give. */
uint64_t shs_pool_outstanding(const struct shs_pool *pool);
/* As of when shs_pool_collect last gave 0. */
struct shs_pool_stats shs_pool_stats(const struct shs_pool *pool);

/* Queues a job. An empty message does nothing, and serves to learn that a worker has started. The
 * message takes no holds: the pool keeps its memories. `*job` is valid until the job is collected
 * or withdrawn. */
int shs_pool_submit(struct shs_pool *pool, const struct shs_job_settings *settings,
                    const struct shs_outgoing *message, struct shs_job **job);
/* Sets the pool's update: a message that every worker, and each later replacement, acts on before
 * its next job. It takes the place of any earlier one, and may refer to no memories. */
int shs_pool_set_update(struct shs_pool *pool, const struct shs_outgoing *message);
/* Jobs are numbered from 1. */
uint64_t shs_pool_number(const struct shs_job *job);
uint64_t shs_pool_next_number(const struct shs_pool *pool);
/* Whether no worker has taken the job yet. */
bool shs_pool_is_waiting(struct shs_job *job);
/* Drops a job and returns true, unless it has started. */
bool shs_pool_withdraw(struct shs_pool *pool, struct shs_job *job);
/* Tells a job that has started that its result is not wanted. With `kills`, its worker is killed if
 * it is still running the job. Either way the job is then collected as usual. */
void shs_pool_cancel(struct shs_pool *pool, struct shs_job *job, bool kills);
/* Takes a finished job's result and gives 1, or gives 0 with no system call. The ranges of loops
 * are handled here and not given. The result is then to be committed or put back. */
int shs_pool_collect(struct shs_pool *pool, struct shs_result **result);
/* Drops its message, and makes it SHS_JOB_UNDELIVERED with `what` and the thread's error message.
 */
void shs_pool_fail_result(struct shs_result *result, const char *what);
/* Commits its message, and frees it. */
void shs_pool_commit(struct shs_pool *pool, struct shs_result *result);
/* Has it collected again, after any others that are ready. It cannot fail. */
void shs_pool_put_back(struct shs_pool *pool, struct shs_result *result);
/* Waits until there may be something to collect: 0, -ETIMEDOUT, or -EINTR when it is time to look
 * for signals. */
int shs_pool_wait(struct shs_pool *pool, int64_t deadline);

/* A descriptor that turns readable when there is something to collect, or after
 * shs_pool_set_readable. It stays so until shs_pool_clear_readable, which comes before collecting.
 */
int shs_pool_descriptor(struct shs_pool *pool);
bool shs_pool_is_watched(const struct shs_pool *pool);
void shs_pool_set_readable(struct shs_pool *pool);
void shs_pool_clear_readable(struct shs_pool *pool);
/* Clears it only if there is nothing to collect. */
void shs_pool_clear_readable_if_idle(struct shs_pool *pool);
/* Has the workers collect their garbage, and waits for those that are not in a long job. */
void shs_pool_reclaim(struct shs_pool *pool);

/* Loops: one message, run on ranges that cover 1..n. */

struct shs_loop_settings {
  int64_t n; /* at least 1 */
  enum shs_priority priority;
  int64_t time_limit;
  bool joins; /* whether the caller runs ranges too */
};

int shs_loop_start(struct shs_pool *pool, const struct shs_loop_settings *settings,
                   const struct shs_outgoing *message, struct shs_loop **made);
/* Takes a range back for the caller to run. False once none is left, or one has failed. */
bool shs_loop_take(struct shs_pool *pool, struct shs_loop *loop, struct shs_range *range);
/* Drops the ranges that have not started. */
void shs_loop_stop(struct shs_pool *pool, struct shs_loop *loop);
/* Whether shs_pool_collect has seen the last of its ranges. It stops a loop that has failed. */
bool shs_loop_is_over(struct shs_pool *pool, struct shs_loop *loop);
/* The result of the first range that failed, which stays the loop's; or NULL. */
struct shs_result *shs_loop_failure(const struct shs_loop *loop);
/* Stops and frees it. Ranges that are running go on, and their results are dropped. */
void shs_loop_end(struct shs_pool *pool, struct shs_loop *loop);

/* The worker's side. */

struct shs_worker_identity {
  uint32_t id, restarts;
  uint64_t seed; /* differs for each id and restart */
  bool scoped;
};
struct shs_worker_identity shs_worker_identity(const struct shs_worker *worker);
/* Ends this worker before its init, and has a job told why. */
_Noreturn void shs_pool_fail_start(const char *why);
/* Gives the message of `init`, which may be empty. A death from here on is blamed on it. */
int shs_worker_begin_init(struct shs_worker *worker, struct shs_incoming *init);
/* A worker whose `init` failed takes one job, to answer it with that failure. */
void shs_worker_end_init(struct shs_worker *worker, bool succeeded);

/* Whether there is an update that this worker has not ended. */
bool shs_worker_has_update(const struct shs_worker *worker);
/* Gives the latest update's message, which is to be committed even after a failure. */
int shs_worker_begin_update(struct shs_worker *worker, struct shs_incoming *update);
void shs_worker_end_update(struct shs_worker *worker);

/* Claims a job, whose message is to be committed before the job ends. Gives 0, -ETIMEDOUT, -EPIPE
 * when the worker is to end, or -ENOBUFS when another process wants it to collect its garbage. A
 * deadline below 0 counts from when it goes to sleep, which saves a busy worker from reading the
 * clock. */
int shs_worker_take(struct shs_worker *worker, int64_t deadline, struct shs_incoming *job);
/* The job's part of a loop. Its `first` is 0 for any other job. */
struct shs_range shs_worker_range(const struct shs_worker *worker);
/* Whether it is running a job that shs_pool_cancel has been called for. */
bool shs_worker_is_cancelled(const struct shs_worker *worker);
/* Says that the worker has no garbage left that it can collect. */
void shs_worker_note_tidy(struct shs_worker *worker);
/* As shs_pool_reclaim, for the other workers. */
void shs_worker_reclaim(struct shs_worker *worker);
/* Whether the job that was taken refers to memories. */
bool shs_worker_job_has_memories(const struct shs_worker *worker);
/* Gives the running job its whole time again. */
void shs_worker_restart_clock(struct shs_worker *worker);
/* The custody with which to encode the job's result. */
struct shs_custody shs_worker_custody(const struct shs_worker *worker);
/* Sends a result's descriptors ahead of it. It fails rather than wait for room. */
int shs_worker_send_descriptors(struct shs_worker *worker, const struct shs_descriptors *list);
/* Ends the job. If there is no memory for the message, it aborts that and says so to the caller. */
void shs_worker_finish(struct shs_worker *worker, enum shs_outcome outcome,
                       const struct shs_outgoing *message);
/* Ends it as SHS_JOB_UNDELIVERED. */
void shs_worker_give_up(struct shs_worker *worker, const char *reason);

#endif
