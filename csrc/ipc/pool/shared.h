/* What a pool's processes share. docs/internals/architecture.md explains the protocol, and
 * spec/models/pool.pml checks it.
 *
 * For each priority there is a common queue, and one for each worker. A queue is a chain of
 * segments, which only the caller extends and frees. A cell holds a job and then its result, and
 * its state says who may write it. */
#ifndef SHS_IPC_POOL_SHARED_H
#define SHS_IPC_POOL_SHARED_H

#include "ipc/pool.h"
#include "os/assert.h"
#include "os/sync.h"
#include "os/system.h"

/* Every move out of QUEUED or RUNNING is a compare-and-swap, so of two rivals only one makes it.
 *
 * State      Who moves it, and where                         If the worker that it names dies
 * EMPTY      the caller to QUEUED
 * QUEUED     a worker to RUNNING; the caller to DROPPED;
 *            the supervisor to RUNNING and on to FINISHED,
 *            for a worker that could not be started
 * DROPPED    nobody: it was withdrawn, and is passed over
 * RUNNING    its worker to FINISHED; the supervisor to       The supervisor drops the holds of any
 *            OVERDUE; the caller to CANCELLED, to have       half-made result, writes the reason,
 *            the worker killed                               and moves it to FINISHED.
 * OVERDUE,   the supervisor to FINISHED, once it has         The same.
 * CANCELLED  killed the worker and seen it end
 * FINISHED   nobody: the caller reads the result             Nothing: the result is whole.
 *
 * A job that is cancelled without a kill stays RUNNING, and its worker's `cancelled_job` names it.
 * If the supervisor dies, the workers die with it, and the caller fails whatever is not FINISHED.
 */
enum cell_state {
  CELL_EMPTY,
  CELL_QUEUED,
  CELL_DROPPED,
  /* From here on the word also names a worker. */
  CELL_RUNNING,
  CELL_OVERDUE,
  CELL_CANCELLED,
  CELL_FINISHED,
};

enum cell_flag {
  CELL_SPILLED = 1, /* `bytes` is a reference to a block that holds the message */
  CELL_HAS_MEMORIES = 2,
  CELL_HAS_DESCRIPTORS = 4,
  CELL_HAS_TERMS = 8, /* they come first in `bytes` */
};

/* Optional settings of a job. A cell has them only if it is flagged CELL_HAS_TERMS. */
struct terms {
  int64_t time_limit;     /* 0 for the pool's */
  struct shs_range range; /* zeros unless the job is part of a loop */
  uint64_t last_number;   /* of that loop's jobs */
};

/* A message as it goes into a cell: itself, or a reference to the block that it was spilled to. */
struct payload {
  const void *bytes;
  size_t length;
  uint8_t flags;
  struct shs_memory *block;
  char reference[SHS_POOL_INLINE_BYTES - sizeof(struct terms)];
};

struct cell {
  _Atomic uint32_t word;
  uint16_t length;
  uint8_t flags, outcome;
  uint64_t number; /* never rewritten, since other workers may be reading it */
  char bytes[SHS_POOL_INLINE_BYTES];
};
_Static_assert(sizeof(struct cell) == 256, "cells do not share cache lines");

static inline uint32_t cell_word(enum cell_state state, uint32_t worker) {
  return state | worker << 8;
}
static inline enum cell_state cell_state(uint32_t word) {
  return (enum cell_state)(word & 0xff);
}
static inline uint32_t cell_worker(uint32_t word) {
  return word >> 8;
}

struct segment {
  _Atomic uint64_t next; /* a block id, or 0 */
  uint32_t capacity;
  /* Every cell before this one is claimed or dropped, so a worker that is behind may skip them. */
  _Alignas(SHS_CACHE_LINE) _Atomic uint32_t first_unclaimed;
  _Alignas(SHS_CACHE_LINE) struct cell cells[];
};

enum worker_phase {
  PHASE_STARTING,
  PHASE_IN_INIT,
  PHASE_WORKING,
  PHASE_BROKEN,   /* its init failed; the next job will get that error */
  PHASE_REPORTED, /* a job got it; the next job starts a replacement */
};

/* Whether a worker may have garbage that holds shared memory. GARBAGE_WANTED means that another
 * process is short of memory, and is waiting for the worker to collect it. */
enum garbage { GARBAGE_NONE, GARBAGE_POSSIBLE, GARBAGE_WANTED };

/* One for each worker id, kept by its replacements. */
struct worker_info {
  _Alignas(SHS_CACHE_LINE) _Atomic uint64_t heads[SHS_PRIORITIES]; /* of its own queues */
  _Atomic uint64_t cancelled_job; /* the number of the last that was cancelled as it ran here */
  _Atomic uint32_t wake_count;    /* it sleeps until this changes */
  _Atomic int32_t pid;
  _Atomic uint32_t phase, restarts, garbage;
  char failure[SHS_POOL_INLINE_BYTES]; /* why it failed to start, until a job gets that error */
  /* The cell that it last tried to claim. This is written before the attempt, so the supervisor can
   * find the job of a worker that dies at any point. */
  _Alignas(SHS_CACHE_LINE) _Atomic uint64_t segment;
  _Atomic uint32_t cell;
  _Atomic bool is_busy;
  _Atomic int64_t started_at; /* 0 between jobs, and while no job has had a time limit */
  _Atomic int64_t time_limit; /* of the job that it has claimed; 0 for none */
};

struct worker_set {
  _Atomic uint64_t words[SHS_POOL_MAX_WORKERS / 64];
};

enum pool_order { ORDER_NONE, ORDER_CLOSE, ORDER_KILL };

struct control {
  uint32_t workers;
  int32_t caller_pid;
  int64_t job_timeout;
  uint64_t max_jobs, seed, init_block;
  bool scoped;
  /* The caller's handles. A forked process has them under the same numbers. */
  struct shs_os_handle notifier, link, error_stream;
  uint32_t kept_count;
  struct shs_os_handle kept_fds[SHS_POOL_MAX_KEPT_FDS];

  /* The supervisor holds this for life, from when it sets `is_supervised`. */
  struct shs_os_robust life;
  _Atomic uint32_t is_supervised;
  _Atomic int start_failure;
  struct shs_os_robust link_lock;
  _Atomic uint64_t restarts; /* counted when a worker ends, before its job is failed */

  /* Every job reads these, but only sleeping and waking write them. */
  _Alignas(SHS_CACHE_LINE) _Atomic uint32_t order;
  _Atomic uint32_t caller_sleeps;
  _Atomic uint64_t update_block; /* its id, or 0 */
  /* The shortest time limit that any job has had of its own, or 0. */
  _Atomic int64_t least_own_limit;
  /* The supervisor is sleeping with no deadline, so the caller must wake it for the next job. */
  _Atomic bool supervisor_sleeps;
  /* Whether the next worker to finish a job is to set the notifier, and whether one has done so.
   * See shs_pool_clear_readable. */
  _Atomic bool notifier_armed, notifier_was_set;
  /* `absent` workers are dead or still starting. A worker in neither set is running a job or
   * looking for one. */
  struct worker_set asleep, absent;
  /* The absent workers that the supervisor starts only when there is a job for them. */
  struct worker_set vacant;

  /* Of the common queues. A head is a segment from which every unclaimed job can be reached, or 0
   * until the queue is first used. */
  _Alignas(SHS_CACHE_LINE) _Atomic uint64_t heads[SHS_PRIORITIES];
  struct worker_info infos[];
};

static inline struct worker_info *info_of(struct control *control, uint32_t worker) {
  return &control->infos[worker - 1];
}

struct queue_id {
  uint32_t worker; /* 0 for a common queue */
  enum shs_priority priority;
};

static inline _Atomic uint64_t *heads_of(struct control *control, uint32_t worker) {
  return worker == 0 ? control->heads : info_of(control, worker)->heads;
}

/* The pool's own jobs count neither in its totals nor towards `max_jobs`. */
static inline bool is_programs_job(size_t message_length, enum shs_priority priority) {
  return message_length > 0 && priority != SHS_URGENT;
}

/* The shortest time limit that any job may have, or 0 if none has had a limit. */
static inline int64_t least_time_limit(const struct control *control) {
  int64_t own = control->least_own_limit, usual = control->job_timeout;
  return own != 0 && (usual == 0 || own < usual) ? own : usual;
}

static inline uint64_t worker_bit(uint32_t worker) {
  return UINT64_C(1) << (worker - 1) % 64;
}

static inline bool set_has(const struct worker_set *set, uint32_t worker) {
  return (set->words[(worker - 1) / 64] & worker_bit(worker)) != 0;
}

/* The lowest of its members, or 0. */
static inline uint32_t set_first(const struct worker_set *set, uint32_t workers) {
  for (uint32_t i = 0; i * 64 < workers; i++) {
    uint64_t bits = set->words[i];
    if (bits != 0)
      return i * 64 + (uint32_t)__builtin_ctzll(bits) + 1;
  }
  return 0;
}

static inline void set_add(struct worker_set *set, uint32_t worker) {
  set->words[(worker - 1) / 64] |= worker_bit(worker);
}

/* Returns whether it was there. */
static inline bool set_remove(struct worker_set *set, uint32_t worker) {
  uint64_t bit = worker_bit(worker);
  return (atomic_fetch_and(&set->words[(worker - 1) / 64], ~bit) & bit) != 0;
}

static inline struct control *control_in(const struct shs_memory *block) {
  return (struct control *)block->base;
}

static inline struct segment *segment_in(const struct shs_memory *block) {
  return (struct segment *)block->base;
}

/* A reader's places in one worker's queues, or in the common ones. It starts with only `control`
 * and `worker` set. */
struct cursor {
  struct shs_memory *control;
  uint32_t worker;
  /* From the last shs_cursor_peek: the cell's priority, and whether a segment could not be mapped.
   */
  enum shs_priority priority;
  bool is_stuck;
  struct place {
    struct shs_memory *segment;
    uint32_t index;
  } places[SHS_PRIORITIES];
};

/* The oldest queued cell of the highest priority, or NULL. */
struct cell *shs_cursor_peek(struct cursor *cursor);
/* The oldest of one priority. */
struct cell *shs_cursor_peek_at(struct cursor *cursor, enum shs_priority priority);
/* Claims the cell that shs_cursor_peek gave, for `worker`. */
bool shs_cursor_claim(struct cursor *cursor, struct cell *cell, uint32_t worker);

/* A message of more than `room` bytes is copied into a block of its own, `payload->block`, which is
 * held as `custody` says. */
int shs_payload_make(struct payload *payload, const struct shs_outgoing *message, size_t room,
                     const struct shs_custody *custody);
/* `terms` may be NULL. */
void shs_cell_write(struct cell *cell, const struct terms *terms, const struct payload *payload);
void shs_cell_write_text(struct cell *cell, enum shs_outcome outcome, const char *text);
/* `message` may point into the cell. After a failure it is empty. */
int shs_cell_read(const struct cell *cell, struct shs_incoming *message);

/* Ends the worker's sleep, or the one that it is about to begin. */
void shs_pool_notify_worker(struct control *control, uint32_t worker);
/* The same, and it takes the worker out of `asleep`, so that the next job wakes another. */
void shs_pool_wake_worker(struct control *control, uint32_t worker);
/* In a supervisor or a worker: its own handle for the caller's notifier. */
extern struct shs_os_handle shs_pool_notifier;
/* Tells the caller that a cell has finished. */
void shs_pool_wake_caller(struct control *control);
/* Has the other workers collect their garbage, and waits for that. `asker` is a worker's id, or 0
 * for the caller. */
void shs_pool_ask_for_garbage(struct control *control, uint32_t asker);

_Noreturn void shs_pool_supervise(struct shs_memory *control, struct shs_os_handle link,
                                  shs_worker_main *run, void *context);
/* The life of a worker that the supervisor ran as a program. Returns only if this is none. */
void shs_pool_enlist(struct shs_memory *control, shs_worker_main *run, void *context);
_Noreturn void shs_pool_work(struct shs_memory *control, uint32_t id, shs_worker_main *run,
                             void *context);

#endif
