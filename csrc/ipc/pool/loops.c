/* A loop is one message queued many times, each time with a range of 1..n. The ranges are ordinary
 * jobs, so claiming, time limits and deaths are as for any other. Workers take them from the front,
 * and a caller that joins in withdraws them from the back to run them itself. */
#include "core/base/error.h"
#include "ipc/pool/caller.h"

/* Several ranges for each process even out work of unequal cost, and a worker that starts late. */
#define RANGES_PER_PROCESS 4

/* The longer ranges are at the back, where the caller works: it starts first and has nothing to
 * decode. */
static struct shs_range range_of(const struct shs_loop *loop, uint32_t index) {
  int64_t first = index * loop->size + (index > loop->shorter ? index - loop->shorter : 0) + 1;
  return (struct shs_range){first, first + loop->size - (index < loop->shorter ? 1 : 0)};
}

static void withdraw_rest(struct shs_pool *pool, struct shs_loop *loop) {
  loop->has_own_range = false;
  for (; loop->back > 0; loop->back--)
    if (loop->jobs[loop->back - 1] != NULL)
      (void)shs_pool_withdraw(pool, loop->jobs[loop->back - 1]);
}

static int queue_ranges(struct shs_pool *pool, struct shs_loop *loop,
                        const struct shs_loop_settings *settings,
                        const struct shs_outgoing *message) {
  struct queue_id queue = {.priority = settings->priority};
  struct payload payload;
  struct terms terms = {.time_limit = settings->time_limit,
                        .last_number = pool->submitted + loop->back};
  int status = shs_pool_prepare(pool, message, &terms, &payload, &loop->holding);
  if (status == 0)
    status = shs_pool_make_room(pool, queue, loop->back);
  if (status < 0)
    return status;
  loop->first_number = pool->submitted + 1;
  for (uint32_t i = 0; i < loop->back; i++) {
    terms.range = range_of(loop, i);
    loop->jobs[i] = shs_pool_append(pool, queue, &terms, &payload);
    loop->jobs[i]->loop = loop;
  }
  loop->unfinished = loop->back;
  shs_pool_announce(pool, 0, loop->back);
  return 0;
}

int shs_loop_start(struct shs_pool *pool, const struct shs_loop_settings *settings,
                   const struct shs_outgoing *message, struct shs_loop **made) {
  SHS_ASSERT(settings->n >= 1 && pool->workers >= 1);
  int64_t n = settings->n, most = (int64_t)(pool->workers + settings->joins) * RANGES_PER_PROCESS;
  uint32_t count = (uint32_t)(n < most ? n : most), queued = count - settings->joins;
  struct shs_loop *loop = shs_os_alloc(sizeof *loop + queued * sizeof(struct shs_job *));
  if (loop == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot queue another job");
  *loop = (struct shs_loop){.size = n / count,
                            .shorter = count - n % count,
                            .back = queued,
                            .has_own_range = settings->joins};
  int status = queue_ranges(pool, loop, settings, message);
  if (status < 0)
    shs_loop_free(loop);
  else
    *made = loop;
  return status;
}

/* Reads the cells directly, since shs_pool_collect would also take other jobs' results. */
static bool has_failed(struct shs_loop *loop) {
  for (uint32_t i = loop->front; i < loop->back && loop->failure == NULL; i++) {
    const struct cell *cell = loop->jobs[i] != NULL ? cell_of(loop->jobs[i]) : NULL;
    enum cell_state state = cell != NULL ? cell_state(cell->word) : CELL_DROPPED;
    if (state == CELL_QUEUED)
      break;
    if (state == CELL_FINISHED && cell->outcome != SHS_JOB_RETURNED)
      return true;
    loop->front += loop->front == i && (state == CELL_FINISHED || state == CELL_DROPPED);
  }
  return loop->failure != NULL;
}

bool shs_loop_take(struct shs_pool *pool, struct shs_loop *loop, struct shs_range *range) {
  if (loop->has_own_range) {
    loop->has_own_range = false;
  } else {
    struct shs_job *job = loop->back > 0 ? loop->jobs[loop->back - 1] : NULL;
    if (job == NULL || has_failed(loop) || !shs_pool_withdraw(pool, job))
      return false;
    loop->back--;
  }
  *range = range_of(loop, loop->back);
  return true;
}

void shs_loop_stop(struct shs_pool *pool, struct shs_loop *loop) {
  withdraw_rest(pool, loop);
}

bool shs_loop_is_over(struct shs_pool *pool, struct shs_loop *loop) {
  if (loop->failure != NULL)
    withdraw_rest(pool, loop);
  return loop->unfinished == 0;
}

struct shs_result *shs_loop_failure(const struct shs_loop *loop) {
  return loop->failure;
}

void shs_loop_end(struct shs_pool *pool, struct shs_loop *loop) {
  if (loop->unfinished > 0)
    withdraw_rest(pool, loop);
  if (loop->failure != NULL)
    shs_pool_commit(pool, loop->failure);
  loop->is_abandoned = true;
  if (loop->unfinished == 0)
    shs_loop_free(loop);
}
