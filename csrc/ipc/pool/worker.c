/* A worker's side of a pool: finding jobs, sleeping when there are none, and answering. */
#include <limits.h>
#include <stdio.h>

#include "core/base/error.h"
#include "core/heap.h"
#include "ipc/pool/shared.h"
#include "ipc/spin.h"
#include "os/probe.h"
#include "os/process.h"

/* How soon a worker that could not map its queue tries again. */
#define RETRY_INTERVAL (50 * SHS_MILLISECOND)

struct shs_worker {
  struct shs_memory *block;
  struct control *control;
  struct worker_info *info;
  uint32_t id;
  struct cursor common, own;
  struct shs_spin spin;
  struct cell *job;
  enum shs_priority priority; /* of that job, as are the next two */
  struct terms terms;
  uint64_t loan; /* marks its memories, which the caller keeps until it has read the result */
  bool lost_race, sent_descriptors, must_end;
  uint64_t jobs_done;
  uint64_t update_begun, update_done; /* block ids, or 0 */
};

void shs_pool_work(struct shs_memory *control, uint32_t id, shs_worker_main *run, void *context) {
  struct shs_worker worker = {.block = control,
                              .control = control_in(control),
                              .info = info_of(control_in(control), id),
                              .id = id,
                              .common = {.control = control},
                              .own = {.control = control, .worker = id}};
  worker.info->is_busy = false;
  worker.info->garbage = GARBAGE_POSSIBLE;
  char title[24];
  (void)snprintf(title, sizeof title, "shstore-w%u", id);
  shs_os_set_title(title);
  run(&worker, context);
  shs_os_leave(0);
}

static uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 32)) * UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ (bits >> 29)) * UINT64_C(0xd6e8feb86659fd93);
  return bits ^ (bits >> 32);
}

struct shs_worker_identity shs_worker_identity(const struct shs_worker *worker) {
  uint32_t restarts = worker->info->restarts;
  uint64_t life = (uint64_t)restarts << 32 | worker->id;
  return (struct shs_worker_identity){worker->id, restarts, mix(mix(worker->control->seed) + life),
                                      worker->control->scoped};
}

/* For a message that fills a block. A failure leaves an empty one. */
static int open_message(const struct shs_worker *worker, uint64_t id,
                        struct shs_incoming *message) {
  shs_incoming_init(message, NULL, 0);
  int status = shs_heap_open_block(worker->block, id, &message->block);
  if (status == 0) {
    message->bytes = message->block->base;
    message->length = message->block->bytes;
  }
  return status;
}

int shs_worker_begin_init(struct shs_worker *worker, struct shs_incoming *init) {
  shs_incoming_init(init, NULL, 0);
  if (worker->control->init_block == 0)
    return 0;
  worker->info->phase = PHASE_IN_INIT;
  worker->info->is_busy = true;
  return open_message(worker, worker->control->init_block, init);
}

void shs_worker_end_init(struct shs_worker *worker, bool succeeded) {
  worker->info->is_busy = false;
  worker->info->phase = succeeded ? PHASE_WORKING : PHASE_BROKEN;
  SHS_STEP("pool.worker_ready");
  set_remove(&worker->control->absent, worker->id);
}

bool shs_worker_has_update(const struct shs_worker *worker) {
  return worker->control->update_block != worker->update_done;
}

int shs_worker_begin_update(struct shs_worker *worker, struct shs_incoming *update) {
  int status;
  /* The caller frees an update only after it has set the next. */
  do {
    worker->update_begun = worker->control->update_block;
    status = open_message(worker, worker->update_begun, update);
  } while (status == -ESTALE && worker->update_begun != worker->control->update_block);
  SHS_STEP("pool.update_opened");
  return status;
}

void shs_worker_end_update(struct shs_worker *worker) {
  worker->update_done = worker->update_begun;
}

void shs_worker_restart_clock(struct shs_worker *worker) {
  if (least_time_limit(worker->control) != 0)
    worker->info->started_at = shs_os_now();
}

static void stop_clock(struct shs_worker *worker) {
  if (least_time_limit(worker->control) != 0) {
    worker->info->time_limit = 0;
    worker->info->started_at = 0;
  }
}

static bool goes_first(const struct cursor *cursor, const struct cell *cell,
                       const struct cursor *other, const struct cell *rival) {
  if (cell == NULL || rival == NULL)
    return rival == NULL;
  return cursor->priority != other->priority ? cursor->priority > other->priority
                                             : cell->number < rival->number;
}

/* The oldest job of the highest priority, in this worker's own queues and the common ones. After
 * the job has been seen in one set, the other is read again, so that no job which was queued before
 * it is missed. spec/models/order.pml checks this. */
static struct cell *peek(struct shs_worker *worker, struct cursor **cursor) {
  for (struct cell *common = shs_cursor_peek(&worker->common);;) {
    struct cell *own = shs_cursor_peek(&worker->own), *earlier = common;
    *cursor = &worker->common;
    if (goes_first(&worker->common, common, &worker->own, own))
      return common;
    *cursor = &worker->own;
    if ((common = shs_cursor_peek(&worker->common)) == earlier)
      return own;
  }
}

static void begin_job(struct shs_worker *worker, struct cell *cell, enum shs_priority priority) {
  struct worker_info *info = worker->info;
  SHS_ASSERT(worker->job == NULL && cell_worker(cell->word) == worker->id);
  worker->job = cell;
  worker->priority = priority;
  worker->terms = (struct terms){0};
  worker->loan = 0;
  if (cell->flags & CELL_HAS_TERMS)
    memcpy(&worker->terms, cell->bytes, sizeof worker->terms);
  int64_t own = worker->terms.time_limit, limit = own != 0 ? own : worker->control->job_timeout;
  if (limit != 0)
    info->time_limit = limit;
  atomic_store_explicit(&info->is_busy, true, memory_order_relaxed);
  if (info->garbage == GARBAGE_NONE)
    info->garbage = GARBAGE_POSSIBLE;
}

static bool claim(struct shs_worker *worker) {
  struct cursor *cursor = NULL;
  for (struct cell *cell; (cell = peek(worker, &cursor)) != NULL;) {
    shs_worker_restart_clock(worker);
    if (shs_cursor_claim(cursor, cell, worker->id)) {
      begin_job(worker, cell, cursor->priority);
      return true;
    }
    stop_clock(worker);
    worker->lost_race |= cell_state(cell->word) != CELL_DROPPED;
  }
  return false;
}

static bool is_garbage_wanted(const struct shs_worker *worker) {
  return worker->info->garbage == GARBAGE_WANTED;
}

/* A worker that loses the race for a job stops spinning, since one spinning worker is enough. After
 * a range of a loop it goes on, because the next loop will want every worker. */
static bool ends_spin(void *context) {
  struct shs_worker *worker = context;
  return claim(worker) || (worker->lost_race && worker->terms.range.first == 0) ||
         is_garbage_wanted(worker);
}

/* The caller queues a job and then looks for sleepers; this says that it sleeps and then looks for
 * jobs. Both use sequentially consistent operations, so at least one sees the other. */
static int sleep_once(struct shs_worker *worker, int64_t deadline) {
  struct control *control = worker->control;
  uint32_t wake_count = worker->info->wake_count;
  SHS_STEP("pool.sleep_chosen");
  set_add(&control->asleep, worker->id);
  SHS_STEP("pool.sleep_announced");
  struct cursor *cursor = NULL;
  int status = 0;
  if (peek(worker, &cursor) == NULL && control->order != ORDER_CLOSE &&
      !is_garbage_wanted(worker)) {
    bool is_stuck = worker->own.is_stuck || worker->common.is_stuck;
    status = shs_os_wait(&worker->info->wake_count, wake_count,
                         is_stuck ? shs_os_now() + RETRY_INTERVAL : deadline);
  }
  if (set_has(&control->asleep, worker->id))
    set_remove(&control->asleep, worker->id);
  return status;
}

/* The caller may have spent a second job's wake-up on this worker, which was listed as asleep but
 * was about to claim the first. So a worker that wakes and claims a job wakes another if more are
 * queued. It leaves that one in `asleep`, so that the supervisor wakes it if this worker dies
 * first. */
static void pass_wake_up_on(struct shs_worker *worker) {
  struct control *control = worker->control;
  uint32_t sleeper = set_first(&control->asleep, control->workers);
  if (sleeper != 0 && shs_cursor_peek(&worker->common) != NULL)
    shs_pool_notify_worker(control, sleeper);
}

static int find_job(struct shs_worker *worker, int64_t deadline) {
  if (is_garbage_wanted(worker))
    return -ENOBUFS;
  if (claim(worker))
    return 0;
  if (deadline == 0)
    return -ETIMEDOUT;
  worker->lost_race = false;
  if (shs_spin_until(&worker->spin, ends_spin, worker, SHS_FOREVER) && worker->job != NULL)
    return 0;
  deadline = deadline < 0 ? shs_os_now() - deadline : deadline;
  /* When the pool is killed, a worker waits for that. Exiting first would spare its programs. */
  while (worker->control->order != ORDER_CLOSE) {
    int status = sleep_once(worker, deadline);
    if (claim(worker)) {
      pass_wake_up_on(worker);
      return 0;
    }
    if (is_garbage_wanted(worker))
      return -ENOBUFS;
    if (status == -ETIMEDOUT && deadline != SHS_FOREVER)
      return status;
  }
  return -EPIPE;
}

static void note_loan(struct shs_worker *worker, struct shs_incoming *job) {
  if (shs_worker_job_has_memories(worker) && shs_incoming_parse(job) == 0)
    job->message.loan = worker->loan = shs_memory_new_loan();
}

int shs_worker_take(struct shs_worker *worker, int64_t deadline, struct shs_incoming *job) {
  while (!worker->must_end) {
    int status = find_job(worker, deadline);
    if (status < 0)
      return status;
    worker->jobs_done += is_programs_job(worker->job->length, worker->priority);
    if (shs_cell_read(worker->job, job) == 0) {
      note_loan(worker, job);
      return 0;
    }
    shs_worker_give_up(worker, shs_error_message());
  }
  return -EPIPE;
}

struct shs_range shs_worker_range(const struct shs_worker *worker) {
  return worker->terms.range;
}

bool shs_worker_is_cancelled(const struct shs_worker *worker) {
  return worker->job != NULL && worker->info->cancelled_job == worker->job->number;
}

void shs_worker_note_tidy(struct shs_worker *worker) {
  if (atomic_exchange(&worker->info->garbage, GARBAGE_NONE) == GARBAGE_WANTED)
    shs_os_wake(&worker->info->garbage, INT_MAX);
}

void shs_worker_reclaim(struct shs_worker *worker) {
  shs_pool_ask_for_garbage(worker->control, worker->id);
}

bool shs_worker_job_has_memories(const struct shs_worker *worker) {
  return (worker->job->flags & CELL_HAS_MEMORIES) != 0;
}

struct shs_custody shs_worker_custody(const struct shs_worker *worker) {
  return (struct shs_custody){.keeper = SHS_KEEPER_QUEUE,
                              .queue = worker->block,
                              .tag = (uint32_t)worker->job->number,
                              .loan = worker->loan};
}

int shs_worker_send_descriptors(struct shs_worker *worker, const struct shs_descriptors *list) {
  struct control *control = worker->control;
  int status = shs_os_robust_lock(&control->link_lock, SHS_FOREVER);
  if (status < 0)
    return status;
  struct shs_os_fd_batch batch = {
      .tag = worker->job->number, .fds = list->fds, .count = list->count};
  status = shs_os_fd_batch_send(control->link, &batch);
  SHS_STEP("pool.descriptors_sent");
  shs_os_robust_unlock(&control->link_lock);
  worker->sent_descriptors = status == 0;
  return status;
}

/* Whether a range of this job's loop is still queued. The caller then need not be woken yet: it
 * waits for the whole loop, and whoever runs that range will wake it. */
static bool loop_goes_on(struct shs_worker *worker) {
  const struct cell *next =
      worker->terms.range.first != 0 ? shs_cursor_peek_at(&worker->common, worker->priority) : NULL;
  return next != NULL && next->number <= worker->terms.last_number;
}

static void publish(struct shs_worker *worker) {
  struct control *control = worker->control;
  struct cell *cell = worker->job;
  SHS_ASSERT(cell_worker(cell->word) == worker->id && cell_state(cell->word) != CELL_FINISHED);
  bool has_returned = cell->outcome == SHS_JOB_RETURNED;
  shs_os_flush_output();
  atomic_store_explicit(&worker->info->is_busy, false, memory_order_relaxed);
  cell->flags |= worker->sent_descriptors ? CELL_HAS_DESCRIPTORS : 0;
  worker->sent_descriptors = false;
  worker->job = NULL;
  bool is_broken = atomic_load_explicit(&worker->info->phase, memory_order_relaxed) == PHASE_BROKEN;
  if (is_broken)
    worker->info->phase = PHASE_REPORTED;
  SHS_STEP("pool.result_written");
  uint32_t running = cell_word(CELL_RUNNING, worker->id);
  bool is_cancelled =
      !atomic_compare_exchange_strong(&cell->word, &running, cell_word(CELL_FINISHED, worker->id));
  SHS_STEP("pool.result_published");
  stop_clock(worker);
  if (!has_returned || !loop_goes_on(worker))
    shs_pool_wake_caller(control);
  worker->must_end = is_broken || is_cancelled ||
                     (control->max_jobs != 0 && worker->jobs_done >= control->max_jobs);
}

void shs_worker_give_up(struct shs_worker *worker, const char *reason) {
  shs_cell_write_text(worker->job, SHS_JOB_UNDELIVERED, reason);
  publish(worker);
}

void shs_worker_finish(struct shs_worker *worker, enum shs_outcome outcome,
                       const struct shs_outgoing *message) {
  struct shs_custody custody = shs_worker_custody(worker);
  struct payload payload;
  if (shs_payload_make(&payload, message, SHS_POOL_INLINE_BYTES, &custody) == 0) {
    worker->job->outcome = (uint8_t)outcome;
    shs_cell_write(worker->job, NULL, &payload);
    shs_memory_release(payload.block);
  } else {
    shs_cell_write_text(worker->job, SHS_JOB_UNDELIVERED, shs_error_message());
    shs_outgoing_abort(message);
  }
  publish(worker);
}
