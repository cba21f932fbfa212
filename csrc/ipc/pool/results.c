/* Taking the results of finished jobs. */
#include <stdio.h>

#include "core/base/error.h"
#include "core/heap.h"
#include "ipc/pool/caller.h"

uint64_t shs_pool_outstanding(const struct shs_pool *pool) {
  return pool->outstanding;
}

struct shs_pool_stats shs_pool_stats(const struct shs_pool *pool) {
  struct shs_pool_stats stats = {.done = pool->done, .failed = pool->failed};
  for (const struct shs_job *job = pool->running; job != NULL; job = job->next_running)
    stats.running++;
  stats.pending = pool->outstanding - stats.running;
  stats.restarts = pool->control != NULL ? pool->control->restarts : pool->final_restarts;
  return stats;
}

static bool take_early(struct shs_pool *pool, uint64_t number, struct shs_os_fd_batch *batch) {
  for (struct early_batch **link = &pool->early, *early; (early = *link) != NULL;
       link = &early->next) {
    if (early->batch.tag == number) {
      *batch = early->batch;
      *link = early->next;
      shs_os_free(early);
      return true;
    }
  }
  return false;
}

static void keep_for_later(struct shs_pool *pool, struct shs_os_fd_batch *batch) {
  struct early_batch *early = shs_os_alloc(sizeof *early);
  if (early == NULL) {
    shs_os_fd_batch_close(batch);
    return;
  }
  *early = (struct early_batch){*batch, pool->early};
  pool->early = early;
}

/* A job's descriptors are sent before it finishes, so this never has to wait for them. */
static int receive_descriptors(struct shs_pool *pool, uint64_t number,
                               struct shs_os_fd_batch *batch) {
  while (!take_early(pool, number, batch)) {
    int status = shs_os_fd_batch_receive(pool->link, &pool->arriving);
    if (status < 0 && status != -EMFILE && status != -ENOMEM)
      return -ENOMEM;
    *batch = pool->arriving;
    pool->arriving = (struct shs_os_fd_batch){0};
    if (batch->tag == number)
      break;
    keep_for_later(pool, batch);
    *batch = (struct shs_os_fd_batch){0};
  }
  return batch->loss;
}

static void replace_with_text(struct shs_result *result, enum shs_outcome outcome,
                              const char *text) {
  struct shs_incoming *message = &result->message;
  result->outcome = outcome;
  size_t length = strnlen(text, sizeof message->room);
  shs_incoming_init(message, memcpy(message->room, text, length), length);
}

_Static_assert(SHS_POOL_INLINE_BYTES <= SHS_INCOMING_ROOM, "a result is copied out of its cell");

/* A failure leaves an empty message. */
static int read_message(struct shs_pool *pool, const struct cell *cell, struct shs_result *result) {
  struct shs_incoming *message = &result->message;
  int status = shs_cell_read(cell, message);
  /* Decoding may run code that uses the pool, so the message cannot stay in the cell. */
  if (status == 0 && message->block == NULL)
    message->bytes = memcpy(message->room, cell->bytes, message->length);
  bool may_have_sent = (cell->flags & CELL_HAS_DESCRIPTORS) || cell->outcome >= SHS_JOB_DIED;
  int lost = may_have_sent ? receive_descriptors(pool, cell->number, &result->batch) : 0;
  result->descriptors = (struct shs_descriptors){result->batch.fds, result->batch.count, 0};
  message->descriptors = &result->descriptors;
  if (status < 0) {
    shs_heap_drop_queued(pool->block, (uint32_t)cell->number);
  } else if (lost < 0 && cell->outcome <= SHS_JOB_RAISED) {
    shs_incoming_commit(message);
    status = shs_fail_system(lost, "the result's %zu descriptors could not be received",
                             result->batch.count);
  }
  return status;
}

static void read_result(struct shs_pool *pool, const struct cell *cell, struct shs_result *result) {
  uint32_t word = cell->word;
  result->number = cell->number;
  result->worker = cell_worker(word);
  result->batch = (struct shs_os_fd_batch){0};
  if (cell_state(word) == CELL_FINISHED) {
    result->outcome = cell->outcome;
    if (read_message(pool, cell, result) < 0)
      replace_with_text(result, SHS_JOB_UNDELIVERED, shs_error_message());
  } else {
    SHS_ASSERT(pool->has_stopped);
    shs_pool_explain_stop(pool);
    result->worker = 0;
    replace_with_text(result, pool->lost_supervisor ? SHS_JOB_DIED : SHS_JOB_CANCELLED,
                      shs_error_message());
  }
}

/* Gives NULL, and leaves the job as it is, if there is no memory for the result. */
static struct shs_result *take_result(struct shs_pool *pool, struct shs_job *job) {
  struct shs_result *result = pool->spare != NULL ? pool->spare : shs_os_alloc(sizeof *result);
  if (result == NULL)
    return NULL;
  pool->spare = NULL;
  read_result(pool, cell_of(job), result);
  result->is_counted = job->is_counted;
  result->keeper = shs_memory_retain(pool->block);
  result->arguments = job->holding;
  job->holding.count = 0;
  return result;
}

void shs_pool_fail_result(struct shs_result *result, const char *what) {
  size_t room = SHS_ERROR_ROOM + strlen(what);
  char *text = shs_os_alloc(room);
  if (text != NULL)
    (void)snprintf(text, room, "%s: %s", what, shs_error_message());
  shs_incoming_commit(&result->message);
  replace_with_text(result, SHS_JOB_UNDELIVERED, what);
  if (text != NULL) {
    shs_incoming_init(&result->message, text, strlen(text));
    result->message.allocated = text;
  }
}

void shs_pool_commit(struct shs_pool *pool, struct shs_result *result) {
  if (result->is_counted && result->outcome == SHS_JOB_RETURNED)
    pool->done++;
  else if (result->is_counted && result->outcome != SHS_JOB_CANCELLED)
    pool->failed++;
  if (result->outcome <= SHS_JOB_RAISED)
    shs_incoming_commit(&result->message);
  else
    shs_incoming_abort(&result->message);
  shs_result_clear(result);
  if (pool->spare == NULL && !pool->has_stopped)
    pool->spare = result;
  else
    shs_os_free(result);
}

void shs_pool_put_back(struct shs_pool *pool, struct shs_result *result) {
  result->next = pool->put_back;
  pool->put_back = result;
  pool->outstanding++;
  shs_pool_set_readable(pool);
}

/* Of several failures, a loop keeps that of its earliest range. */
static void give_to_loop(struct shs_pool *pool, struct shs_loop *loop, struct shs_result *result) {
  struct shs_result *other = loop->failure;
  if (loop->is_abandoned || (other != NULL && other->number < result->number))
    other = result;
  else
    loop->failure = result;
  if (other != NULL)
    shs_pool_commit(pool, other);
}

/* Such a job has no result to read. */
static bool is_successful_range(const struct shs_job *job) {
  const struct cell *cell = cell_of(job);
  return job->loop != NULL && cell_state(cell->word) == CELL_FINISHED &&
         cell->outcome == SHS_JOB_RETURNED;
}

static struct shs_job *next_finished(struct shs_pool *pool) {
  struct shs_job *job = shs_pool_find_finished(pool);
  if (job == NULL && shs_pool_notice_loss(pool))
    job = shs_pool_find_finished(pool);
  return job;
}

int shs_pool_collect(struct shs_pool *pool, struct shs_result **result) {
  *result = NULL;
  for (struct shs_job *job; *result == NULL && (job = next_finished(pool)) != NULL;) {
    if (is_successful_range(job))
      pool->done++;
    else if ((*result = take_result(pool, job)) == NULL)
      return shs_fail_system(-ENOMEM, "out of memory: cannot take in a job's result");
    if (job->loop != NULL && *result != NULL) {
      give_to_loop(pool, job->loop, *result);
      *result = NULL;
    }
    shs_pool_retire(pool, job);
  }
  if (*result == NULL && pool->put_back != NULL) {
    *result = pool->put_back;
    pool->put_back = (*result)->next;
    pool->outstanding--;
  }
  if (pool->has_stopped && pool->outstanding == 0)
    shs_pool_let_go(pool);
  return *result != NULL;
}
