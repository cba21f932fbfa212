/* The caller's end of the queues: adding jobs, and finding those that have finished. */
#include "core/base/error.h"
#include "core/heap.h"
#include "ipc/pool/caller.h"
#include "os/probe.h"

/* With their header, the segments fill 64 KiB and 8 KiB. */
#define COMMON_CELLS 255
#define OWN_CELLS 31

static struct shs_memory **memories_of(struct shs_holding *holding) {
  return holding->count > 1 ? holding->many : &holding->one;
}

/* The last `spare` places start as NULL. */
int shs_holding_take(struct shs_holding *holding, const struct shs_outgoing *message,
                     size_t spare) {
  *holding = (struct shs_holding){.count = message->memory_count + spare};
  if (holding->count > 1) {
    holding->many = shs_os_alloc_zeroed(holding->count, sizeof(struct shs_memory *));
    if (holding->many == NULL) {
      holding->count = 0;
      return shs_fail_system(-ENOMEM, "out of memory: cannot keep track of a job's storages");
    }
  }
  for (size_t i = 0; i < message->memory_count; i++)
    memories_of(holding)[i] = shs_memory_retain(message->memories[i]);
  return 0;
}

void shs_holding_release(struct shs_holding *holding) {
  struct shs_holding held = *holding;
  holding->count = 0;
  for (size_t i = 0; i < held.count; i++)
    shs_pool_release(memories_of(&held)[i]);
  if (held.count > 1)
    shs_os_free(held.many);
}

void shs_loop_free(struct shs_loop *loop) {
  shs_holding_release(&loop->holding);
  shs_os_free(loop);
}

static void free_page(struct page *page) {
  shs_pool_release(page->block);
  shs_os_free(page);
}

static int new_page(const struct shs_pool *pool, uint32_t queue, struct page **made) {
  uint32_t capacity = queue == 0 ? COMMON_CELLS : OWN_CELLS;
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

static int add_page(struct shs_pool *pool, uint32_t number, struct page **link,
                    struct page *before) {
  int status = new_page(pool, number, link);
  if (status == 0)
    *(before != NULL ? &segment_in(before->block)->next : anchor_of(pool->control, number)) =
        shs_heap_block_id((*link)->block);
  return status;
}

int shs_pool_make_room(struct shs_pool *pool, uint32_t worker, uint32_t jobs) {
  struct queue *queue = &pool->queues[worker];
  struct page *before = NULL;
  for (struct page **link = &queue->last; jobs > 0; link = &before->next) {
    int status = *link != NULL ? 0 : add_page(pool, worker, link, before);
    if (status < 0)
      return status;
    before = *link;
    queue->first = queue->first != NULL ? queue->first : before;
    uint32_t room = before->capacity - before->used;
    jobs -= room < jobs ? room : jobs;
  }
  return 0;
}

/* Makes sure that as many workers are awake as there may be unfinished jobs. One more for each job
 * is enough: a worker sleeps only when it finds the common queue empty, and one that wakes to find
 * more than its own job wakes the next. Returns whether it woke one. */
static bool wake_for_common_queue(struct shs_pool *pool) {
  struct control *control = pool->control;
  uint32_t awake = pool->workers, sleeper = 0;
  bool has_vacancy = false;
  for (uint32_t i = (pool->workers + 63) / 64; i-- > 0;) {
    uint64_t asleep = control->asleep.words[i], absent = control->absent.words[i];
    for (uint64_t idle = asleep | absent; idle != 0; idle &= idle - 1)
      awake--;
    sleeper = asleep != 0 ? i * 64 + (uint32_t)__builtin_ctzll(asleep) + 1 : sleeper;
    has_vacancy |= control->vacant.words[i] != 0;
  }
  if (pool->outstanding <= awake)
    return false;
  if (sleeper != 0)
    shs_pool_wake_worker(control, sleeper);
  else if (has_vacancy)
    shs_pool_poke_supervisor(pool);
  return sleeper != 0;
}

void shs_pool_announce(struct shs_pool *pool, uint32_t worker, uint32_t jobs) {
  struct control *control = pool->control;
  /* The jobs are queued before the sleepers are looked for. */
  atomic_thread_fence(memory_order_seq_cst);
  if (worker != 0 && set_has(&control->asleep, worker))
    shs_pool_wake_worker(control, worker);
  else
    while (jobs-- > 0 && pool->outstanding_in_common > 0 && wake_for_common_queue(pool)) {
    }
  if ((worker != 0 && set_has(&control->vacant, worker)) ||
      (control->supervisor_dozes && atomic_exchange(&control->supervisor_dozes, false)))
    shs_pool_poke_supervisor(pool);
}

/* The supervisor looks at the clocks at least this often. */
static void expect_time_limit(const struct shs_pool *pool, int64_t limit) {
  int64_t least = pool->control->least_own_limit;
  if (limit != 0 && limit != SHS_FOREVER && (least == 0 || limit < least)) {
    pool->control->least_own_limit = limit;
    shs_pool_poke_supervisor(pool);
  }
}

int shs_pool_prepare(struct shs_pool *pool, const struct shs_outgoing *message,
                     const struct terms *terms, struct payload *payload,
                     struct shs_holding *holding) {
  holding->count = 0;
  if (pool->has_stopped)
    return shs_pool_explain_stop(pool);
  if (terms != NULL)
    expect_time_limit(pool, terms->time_limit);
  struct shs_custody custody = {.keeper = SHS_KEEPER_NONE, .queue = pool->block};
  size_t room = SHS_POOL_INLINE_BYTES - (terms != NULL ? sizeof *terms : 0);
  int status = shs_payload_make(payload, message, room, &custody);
  if (status == 0)
    status = shs_holding_take(holding, message, payload->block != NULL);
  if (status < 0)
    shs_memory_release(payload->block);
  else if (payload->block != NULL)
    memories_of(holding)[message->memory_count] = payload->block;
  return status;
}

struct shs_job *shs_pool_append(struct shs_pool *pool, uint32_t worker, const struct terms *terms,
                                const struct payload *payload) {
  struct queue *queue = &pool->queues[worker];
  if (queue->last->used == queue->last->capacity)
    queue->last = queue->last->next;
  struct page *page = queue->last;
  struct shs_job *job = &page->jobs[page->used];
  *job = (struct shs_job){.number = ++pool->submitted, .page = page};
  struct cell *cell = cell_of(job);
  shs_cell_write(cell, terms, payload);
  cell->number = job->number;
  atomic_store_explicit(&cell->word, cell_word(CELL_QUEUED, 0), memory_order_release);
  SHS_STEP("pool.job_queued");
  page->used++;
  page->unfinished++;
  pool->outstanding++;
  pool->outstanding_in_common += worker == 0;
  if (!queue->is_listed) {
    queue->is_listed = true;
    queue->next_listed = pool->unscanned;
    pool->unscanned = queue;
  }
  return job;
}

int shs_pool_submit(struct shs_pool *pool, uint32_t worker, int64_t time_limit,
                    const struct shs_outgoing *message, struct shs_job **job) {
  struct terms own = {.time_limit = time_limit}, *terms = time_limit != 0 ? &own : NULL;
  struct payload payload;
  struct shs_holding holding;
  int status = shs_pool_prepare(pool, message, terms, &payload, &holding);
  if (status == 0)
    status = shs_pool_make_room(pool, worker, 1);
  if (status < 0) {
    shs_holding_release(&holding);
    return status;
  }
  *job = shs_pool_append(pool, worker, terms, &payload);
  (*job)->holding = holding;
  shs_pool_announce(pool, worker, 1);
  return 0;
}

uint64_t shs_pool_number(const struct shs_job *job) {
  return job->number;
}

uint64_t shs_pool_next_number(const struct shs_pool *pool) {
  return pool->submitted + 1;
}

/* Repeatable. */
static void release_job(struct shs_job *job) {
  struct shs_loop *loop = job->loop;
  shs_holding_release(&job->holding);
  if (loop == NULL)
    return;
  job->loop = NULL;
  loop->jobs[job->number - loop->first_number] = NULL;
  if (--loop->unfinished == 0 && loop->is_abandoned)
    shs_loop_free(loop);
}

static void end_job(struct shs_pool *pool, struct shs_job *job) {
  struct page *page = job->page;
  pool->outstanding--;
  pool->outstanding_in_common -= page->queue == 0;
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

void shs_pool_doom(struct shs_pool *pool, struct shs_job *job) {
  struct cell *cell = cell_of(job);
  uint32_t worker = cell_worker(cell->word), running = cell_word(CELL_RUNNING, worker);
  if (atomic_compare_exchange_strong(&cell->word, &running, cell_word(CELL_DOOMED, worker)))
    shs_pool_poke_supervisor(pool);
}

static void turn_page(struct shs_pool *pool, struct queue *queue) {
  struct page *page = queue->first;
  queue->first = page->next;
  queue->scanned = 0;
  if (!pool->has_stopped)
    *anchor_of(pool->control, page->queue) = shs_heap_block_id(page->next->block);
  page->is_scanned = true;
  if (page->unfinished == 0)
    free_page(page);
}

/* The next job that has left the queued state, which joins the running list; or NULL. */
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
  if (result->parcel.count > 0)
    shs_os_parcel_close(&result->parcel);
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

void shs_pool_forget_jobs(struct shs_pool *pool) {
  forget_results(pool);
  while (pool->running != NULL)
    shs_pool_retire(pool, pool->running);
  for (uint32_t number = 0; number <= pool->workers; number++) {
    for (struct page *page = pool->queues[number].first, *next; page != NULL; page = next) {
      next = page->next;
      for (uint32_t i = 0; i < page->used; i++)
        release_job(&page->jobs[i]);
      free_page(page);
    }
    pool->queues[number] = (struct queue){0};
  }
  pool->unscanned = NULL;
  pool->outstanding = 0;
}
