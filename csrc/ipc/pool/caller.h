/* The caller's private state. Each of its files calls only those before it here: caller.c,
 * queues.c, submit.c, wait.c, stop.c, results.c, loops.c and start.c. */
#ifndef SHS_IPC_POOL_CALLER_H
#define SHS_IPC_POOL_CALLER_H

#include "ipc/pool/shared.h"
#include "ipc/spin.h"
#include "os/process.h"

struct shs_job {
  uint64_t number;
  struct page *page;
  struct shs_job *next_running;
  struct shs_holding holding;
  struct shs_loop *loop;
  bool is_counted; /* in the pool's totals */
};

struct shs_loop {
  struct shs_holding holding;
  /* The first `shorter` ranges have `size` indices, and the rest one more. */
  int64_t size, shorter;
  uint64_t first_number;
  /* The ranges before `front` have succeeded. Those from `back` on are the caller's, or were
   * dropped. */
  uint32_t front, back, unfinished;
  /* If the caller joins in, the last range is kept for it and never queued. */
  bool has_own_range;
  /* Nobody is waiting for the loop any more, so it is freed when its last job ends. */
  bool is_abandoned;
  struct shs_result *failure;
  struct shs_job *jobs[]; /* NULL once ended */
};

/* The caller's private record of a segment. Both are freed once the caller has scanned past the
 * segment and all of its jobs have ended. */
struct page {
  struct shs_memory *block;
  struct page *next;
  struct queue_id queue;
  uint32_t capacity, used, unfinished;
  bool is_scanned;
  struct shs_job jobs[];
};

/* Jobs are claimed in order, so scanning stops at the first that is still queued. */
struct queue {
  struct page *first, *last; /* `last` is being filled, and may have empty pages after it */
  uint32_t scanned;          /* cells of `first` */
  bool is_listed;
  struct queue *next_listed;
};

/* Descriptors that were received while another job's result was being read. */
struct early_batch {
  struct shs_os_fd_batch batch;
  struct early_batch *next;
};

struct shs_pool {
  uint32_t workers, cpus;
  uint64_t birth; /* how many forks lay behind the process that made it */
  /* This group is released once the pool has stopped and its jobs have been collected. */
  struct shs_memory *block, *init_block, *update_block;
  struct control *control;
  struct shs_holding init_holding;
  struct shs_os_child supervisor;
  struct shs_os_handle link, far_link;
  int start_failure;

  struct shs_os_handle notifier, listener;
  int handles; /* how many of the above are open, as far as `shs_usage` knows */
  bool set_by_caller, has_stopped, lost_supervisor;
  uint64_t submitted, outstanding, outstanding_in_common;
  uint64_t done, failed, final_restarts;
  struct shs_spin spin, crowded_spin;
  struct shs_job *running; /* claimed by a worker, and not yet collected */
  struct queue *unscanned; /* the queues that have cells left to scan */
  struct shs_result *put_back, *spare;
  struct early_batch *early;
  struct shs_os_fd_batch arriving;
  struct queue queues[][SHS_PRIORITIES]; /* the common ones, then each worker's */
};

static inline struct cell *cell_of(const struct shs_job *job) {
  return &segment_in(job->page->block)->cells[job - job->page->jobs];
}

/* caller.c */

/* How many forks lie behind this process. A pool whose own count differs was inherited. */
uint64_t shs_pool_forks_behind(void);
/* Has the supervisor look at the control block again. */
void shs_pool_poke_supervisor(const struct shs_pool *pool);
/* Sets the message that says why a stopped pool takes no jobs. */
int shs_pool_explain_stop(const struct shs_pool *pool);
/* Brings `shs_usage` up to date, after the pool has opened or closed handles. */
void shs_pool_count_handles(struct shs_pool *pool);
/* As shs_memory_release and shs_heap_sweep, but a stopped process cannot hold them up. */
void shs_pool_release(struct shs_memory *memory);
void shs_pool_sweep(void);
/* Retains a message's memories, and leaves `spare` places after them for shs_holding_add. */
int shs_holding_take(struct shs_holding *holding, const struct shs_outgoing *message, size_t spare);
/* Takes over the caller's reference to `memory`. */
void shs_holding_add(struct shs_holding *holding, size_t index, struct shs_memory *memory);
void shs_holding_release(struct shs_holding *holding);

/* queues.c */

/* After this succeeds, that many jobs can be appended. */
int shs_pool_make_room(struct shs_pool *pool, struct queue_id id, uint32_t jobs);
/* `terms` may be NULL. Sleeping workers do not see the job until it is announced. */
struct shs_job *shs_pool_append(struct shs_pool *pool, struct queue_id id,
                                const struct terms *terms, const struct payload *payload);
/* Gives a finished job, or NULL. Once the pool has stopped, every job counts as finished. The same
 * job may be given again until shs_pool_retire is called for it. */
struct shs_job *shs_pool_find_finished(struct shs_pool *pool);
void shs_pool_retire(struct shs_pool *pool, struct shs_job *job);
/* Lets go of every job, result and segment, and writes nothing that is shared. */
void shs_pool_forget_jobs(struct shs_pool *pool);
/* Lets go of what a result has, once its message has been committed or aborted. */
void shs_result_clear(struct shs_result *result);
void shs_loop_free(struct shs_loop *loop);

/* submit.c */

/* Turns a message into a payload that can be appended any number of times. `holding` retains the
 * memories that the payload refers to. */
int shs_pool_prepare(struct shs_pool *pool, const struct shs_outgoing *message,
                     const struct terms *terms, struct payload *payload,
                     struct shs_holding *holding);
/* Wakes workers for that many jobs which were just appended. */
void shs_pool_announce(struct shs_pool *pool, uint32_t worker, uint32_t jobs);

/* stop.c */

/* Stops the pool if its supervisor has died. */
bool shs_pool_notice_loss(struct shs_pool *pool);
/* Frees the shared parts of a stopped pool that has no job left. */
void shs_pool_let_go(struct shs_pool *pool);

#endif
