/* The caller's end of the queues: adding cells, and finding those that have finished. */
#include "core/base/error.h"
#include "core/heap.h"
#include "ipc/pool/caller.h"
#include "os/probe.h"

/* With their header, the segments fill 64 KiB and 8 KiB. */
#define COMMON_CELLS 255
#define OWN_CELLS 31

void shs_loop_free(struct shs_loop *loop) {
  shs_holding_release(&loop->holding);
  shs_os_free(loop);
}

static void free_page(struct page *page) {
  shs_pool_release(page->block);
  shs_os_free(page);
}

static struct queue *queue_of(struct shs_pool *pool, struct queue_id id) {
  return &pool->queues[id.worker][id.priority];
}

static _Atomic uint64_t *head_of(const struct shs_pool *pool, struct queue_id id) {
  return &heads_of(pool->control, id.worker)[id.priority];
}

static int new_page(const struct shs_pool *pool, struct queue_id queue, struct page **made) {
  uint32_t capacity = queue.worker == 0 ? COMMON_CELLS : OWN_CELLS;
  struct page *page = shs_os_alloc(sizeof *page + capacity * sizeof *page->jobs);
  if (page == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot queue another job");
  *page = (struct page){.queue = queue, .capacity = capacity};
  int status = shs_heap_alloc_beside(
      pool->block, sizeof(struct segment) + capacity * sizeof(struct cell), &page->block);
  if (status < 0) {
    shs_os_free(page);
    return status;
  }
  shs_heap_count_as_overhead(page->block);
  struct segment *segment = segment_in(page->block);
  memset(segment, 0, sizeof *segment);
  segment->capacity = capacity;
  for (uint32_t i = 0; i < capacity; i++)
    atomic_store_explicit(&segment->cells[i].word, CELL_EMPTY, memory_order_relaxed);
  *made = page;
  return 0;
}

/* Adds a page after `before`, which is NULL for a queue's first. */
static int add_page(struct shs_pool *pool, struct queue_id id, struct page *before) {
  struct page *page = NULL;
  int status = new_page(pool, id, &page);
  if (page == NULL)
    return status;
  if (before != NULL) {
    before->next = page;
    segment_in(before->block)->next = shs_heap_block_id(page->block);
  } else {
    queue_of(pool, id)->first = queue_of(pool, id)->last = page;
    *head_of(pool, id) = shs_heap_block_id(page->block);
  }
  return 0;
}

int shs_pool_make_room(struct shs_pool *pool, struct queue_id id, uint32_t jobs) {
  struct queue *queue = queue_of(pool, id);
  int status = queue->last == NULL ? add_page(pool, id, NULL) : 0;
  for (struct page *page = queue->last; page != NULL; page = page->next) {
    uint32_t room = page->capacity - page->used;
    if (room >= jobs)
      break;
    jobs -= room;
    if (page->next == NULL)
      status = add_page(pool, id, page);
  }
  return status;
}

struct shs_job *shs_pool_append(struct shs_pool *pool, struct queue_id id,
                                const struct terms *terms, const struct payload *payload) {
  struct queue *queue = queue_of(pool, id);
  if (queue->last->used == queue->last->capacity)
    queue->last = queue->last->next;
  struct page *page = queue->last;
  SHS_ASSERT(page->used < page->capacity);
  struct shs_job *job = &page->jobs[page->used];
  *job = (struct shs_job){.number = ++pool->submitted,
                          .page = page,
                          .is_counted = is_programs_job(payload->length, id.priority)};
  struct cell *cell = cell_of(job);
  SHS_ASSERT(cell->word == CELL_EMPTY);
  shs_cell_write(cell, terms, payload);
  cell->number = job->number;
  atomic_store_explicit(&cell->word, cell_word(CELL_QUEUED, 0), memory_order_release);
  SHS_STEP("pool.job_queued");
  page->used++;
  page->unfinished++;
  pool->outstanding++;
  pool->outstanding_in_common += id.worker == 0;
  if (!queue->is_listed) {
    queue->is_listed = true;
    queue->next_listed = pool->unscanned;
    pool->unscanned = queue;
  }
  return job;
}

uint64_t shs_pool_number(const struct shs_job *job) {
  return job->number;
}

/* Releases a job's memories, and removes it from its loop. A second call does nothing. */
static void release_job(struct shs_job *job) {
  struct shs_loop *loop = job->loop;
  shs_holding_release(&job->holding);
  if (loop == NULL)
    return;
  SHS_ASSERT(loop->unfinished > 0 && loop->jobs[job->number - loop->first_number] == job);
  job->loop = NULL;
  loop->jobs[job->number - loop->first_number] = NULL;
  if (--loop->unfinished == 0 && loop->is_abandoned)
    shs_loop_free(loop);
}

static void end_job(struct shs_pool *pool, struct shs_job *job) {
  struct page *page = job->page;
  SHS_ASSERT(page->unfinished > 0 && pool->outstanding > 0);
  pool->outstanding--;
  pool->outstanding_in_common -= page->queue.worker == 0;
  release_job(job);
  if (--page->unfinished == 0 && page->is_scanned)
    free_page(page);
}

bool shs_pool_is_waiting(struct shs_job *job) {
  return cell_state(cell_of(job)->word) == CELL_QUEUED;
}

bool shs_pool_withdraw(struct shs_pool *pool, struct shs_job *job) {
  uint32_t queued = cell_word(CELL_QUEUED, 0);
  if (pool->has_stopped || shs_pool_is_inherited(pool) ||
      !atomic_compare_exchange_strong(&cell_of(job)->word, &queued, cell_word(CELL_DROPPED, 0)))
    return false;
  end_job(pool, job);
  return true;
}

static void turn_page(struct shs_pool *pool, struct queue *queue) {
  struct page *page = queue->first;
  queue->first = page->next;
  queue->scanned = 0;
  if (!pool->has_stopped)
    *head_of(pool, page->queue) = shs_heap_block_id(page->next->block);
  page->is_scanned = true;
  if (page->unfinished == 0)
    free_page(page);
}

/* Moves the next job that a worker has claimed to the running list, and gives it; or gives NULL. */
static struct shs_job *scan(struct shs_pool *pool, struct queue *queue) {
  for (;;) {
    if (queue->scanned == queue->first->used) {
      if (queue->first == queue->last)
        return NULL;
      turn_page(pool, queue);
      continue;
    }
    struct shs_job *job = &queue->first->jobs[queue->scanned];
    enum cell_state state = cell_state(cell_of(job)->word);
    if (state == CELL_QUEUED && !pool->has_stopped)
      return NULL;
    queue->scanned++;
    if (state != CELL_DROPPED) {
      job->next_running = pool->running;
      pool->running = job;
      return job;
    }
  }
}

static bool has_ended(const struct shs_pool *pool, const struct shs_job *job) {
  return pool->has_stopped || cell_state(cell_of(job)->word) == CELL_FINISHED;
}

struct shs_job *shs_pool_find_finished(struct shs_pool *pool) {
  struct shs_job *oldest = NULL;
  for (struct shs_job *job = pool->running; job != NULL; job = job->next_running)
    oldest = has_ended(pool, job) ? job : oldest;
  if (oldest != NULL)
    return oldest;
  for (struct queue **link = &pool->unscanned, *queue; (queue = *link) != NULL;) {
    for (struct shs_job *job; (job = scan(pool, queue)) != NULL;)
      if (has_ended(pool, job))
        return job;
    queue->is_listed = queue->scanned < queue->first->used;
    if (queue->is_listed)
      link = &queue->next_listed;
    else
      *link = queue->next_listed;
  }
  return NULL;
}

void shs_pool_retire(struct shs_pool *pool, struct shs_job *job) {
  struct shs_job **link = &pool->running;
  while (*link != job)
    link = &(*link)->next_running;
  *link = job->next_running;
  end_job(pool, job);
}

void shs_result_clear(struct shs_result *result) {
  if (result->batch.count > 0)
    shs_os_fd_batch_close(&result->batch);
  shs_holding_release(&result->arguments);
  shs_pool_release(result->keeper);
}

static void forget_results(struct shs_pool *pool) {
  for (struct shs_result *result; (result = pool->put_back) != NULL;) {
    pool->put_back = result->next;
    shs_incoming_abort(&result->message);
    shs_result_clear(result);
    shs_os_free(result);
  }
  shs_os_free(pool->spare);
  pool->spare = NULL;
}

static void forget_queue(struct queue *queue) {
  for (struct page *page = queue->first, *next; page != NULL; page = next) {
    next = page->next;
    for (uint32_t i = 0; i < page->used; i++)
      release_job(&page->jobs[i]);
    free_page(page);
  }
  *queue = (struct queue){0};
}

void shs_pool_forget_jobs(struct shs_pool *pool) {
  forget_results(pool);
  while (pool->running != NULL)
    shs_pool_retire(pool, pool->running);
  for (uint32_t worker = 0; worker <= pool->workers; worker++)
    for (int priority = 0; priority < SHS_PRIORITIES; priority++)
      forget_queue(&pool->queues[worker][priority]);
  pool->unscanned = NULL;
  pool->outstanding = 0;
}
