#include "ipc/pool/running.h"

#include <errno.h>
#include <stdio.h>

#include "core/heap.h"
#include "core/heap/optimistic.h"
#include "os/probe.h"
#include "os/process.h"
#include "os/supervisor.h"

/* The caller keeps the segment until the job has finished. So the cell may be written if its worker
 * is dead, and otherwise only under a hold. */
struct running {
  struct shs_optimistic_read segment;
  struct cell *cell;
  enum cell_state state;
  uint64_t number;
};

static bool read_cell(struct running *job, uint32_t index, uint32_t worker) {
  struct segment *segment = (struct segment *)job->segment.base;
  if (sizeof *segment + (index + 1) * sizeof *segment->cells > job->segment.bytes ||
      index >= segment->capacity)
    return false;
  job->cell = &segment->cells[index];
  uint32_t word = job->cell->word;
  job->state = cell_state(word);
  job->number = __atomic_load_n(&job->cell->number, __ATOMIC_ACQUIRE);
  return cell_worker(word) == worker && job->state != CELL_FINISHED &&
         shs_optimistic_read_is_valid(&job->segment);
}

/* Finds the job that a worker has claimed and not finished. Its read is then to be ended. */
static bool find_job(const struct shs_memory *control, uint32_t worker, struct running *job) {
  const struct worker_info *info = info_of(control_in(control), worker);
  uint64_t id = info->segment;
  uint32_t index = info->cell;
  int status = id == 0 ? -ESTALE : shs_optimistic_read_begin(control, id, &job->segment);
  /* A job that cannot be looked at might never end. With the supervisor gone, they all do. */
  if (status < 0 && status != -ESTALE)
    shs_os_leave(1);
  if (status < 0)
    return false;
  if (read_cell(job, index, worker))
    return true;
  shs_optimistic_read_end(&job->segment);
  return false;
}

/* A worker says what the limit is just after its claim, and may have been stopped in between. */
static int64_t time_limit_of(struct control *control, uint32_t worker, const struct cell *cell) {
  const struct worker_info *info = info_of(control, worker);
  struct terms terms = {.time_limit = info->time_limit};
  if (terms.time_limit == 0 && info->is_busy)
    return SHS_FOREVER;
  if (terms.time_limit == 0 && (cell->flags & CELL_HAS_TERMS))
    memcpy(&terms, cell->bytes, sizeof terms);
  int64_t limit = terms.time_limit != 0 ? terms.time_limit : control->job_timeout;
  return limit > 0 ? limit : SHS_FOREVER;
}

/* Marking the cell keeps the worker from going on to another job, which its death would cost. If no
 * hold can be had for that, a limit still has to be kept. */
static bool declare_overdue(const struct shs_memory *control, uint32_t worker,
                            const struct running *job) {
  struct shs_memory *segment = NULL;
  int status = shs_heap_open_block(control, job->segment.id, &segment);
  uint32_t running = cell_word(CELL_RUNNING, worker);
  if (status < 0)
    return job->cell->word == running && shs_optimistic_read_is_valid(&job->segment);
  bool is_marked =
      atomic_compare_exchange_strong(&job->cell->word, &running, cell_word(CELL_OVERDUE, worker));
  shs_memory_release(segment);
  return is_marked;
}

int64_t shs_running_enforce(struct shs_memory *control, uint32_t worker, int64_t continued_at,
                            uint64_t *overdue) {
  const struct worker_info *info = info_of(control_in(control), worker);
  struct running job;
  if (info->pid == 0 || !find_job(control, worker, &job))
    return SHS_FOREVER;
  /* Read after the cell was found, these are never an earlier job's. */
  int64_t started_at = info->started_at,
          limit = time_limit_of(control_in(control), worker, job.cell);
  int64_t from = started_at > continued_at ? started_at : continued_at;
  int64_t due = started_at == 0 || limit > SHS_FOREVER - from ? SHS_FOREVER : from + limit;
  bool is_late = due <= shs_os_now();
  if (is_late && job.state == CELL_RUNNING && declare_overdue(control, worker, &job))
    *overdue = job.number;
  SHS_STEP("pool.job_policed");
  if (job.state == CELL_CANCELLED || job.number == *overdue)
    shs_os_worker_kill(info->pid);
  shs_optimistic_read_end(&job.segment);
  return is_late ? SHS_FOREVER : due;
}

void shs_cell_fail(struct cell *cell, uint32_t worker, enum shs_outcome outcome, const char *text) {
  SHS_ASSERT(cell_worker(cell->word) == worker && cell_state(cell->word) != CELL_FINISHED);
  shs_cell_write_text(cell, outcome, text);
  SHS_STEP("pool.failure_written");
  cell->word = cell_word(CELL_FINISHED, worker);
}

static void time_out(struct control *control, uint32_t worker, struct cell *cell) {
  char text[SHS_POOL_INLINE_BYTES];
  int64_t limit = time_limit_of(control, worker, cell);
  (void)snprintf(text, sizeof text, "%s (%g s)",
                 limit == control->job_timeout ? "timed out: the job ran longer than job_timeout"
                                               : "timed out: the job ran longer than its timeout",
                 (double)limit / SHS_SECOND);
  shs_cell_fail(cell, worker, SHS_JOB_TIMED_OUT, text);
}

uint64_t shs_running_fail(struct shs_memory *control, uint32_t worker, uint64_t overdue,
                          const char *why) {
  struct running job;
  if (!find_job(control, worker, &job))
    return 0;
  bool has_holds = shs_heap_drop_queued(control, (uint32_t)job.number) == -EAGAIN;
  if (job.number == overdue)
    time_out(control_in(control), worker, job.cell);
  else
    shs_cell_fail(job.cell, worker, SHS_JOB_DIED, why);
  shs_optimistic_read_end(&job.segment);
  return has_holds ? job.number : 0;
}
