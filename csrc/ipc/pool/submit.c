/* Submitting a job, and waking whoever has to know of it. */
#include "core/heap.h"
#include "ipc/pool/caller.h"

/* Wakes a sleeper if there are more unfinished jobs than workers awake, and returns whether it did.
 * One wake-up for each job is enough: a worker sleeps only when it finds the common queues empty,
 * and one that wakes to find more than one job wakes the next sleeper. */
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
  /* The jobs must be visible before the sleepers are read. See sleep_once in worker.c. */
  atomic_thread_fence(memory_order_seq_cst);
  if (worker != 0 && set_has(&control->asleep, worker))
    shs_pool_wake_worker(control, worker);
  else
    while (jobs-- > 0 && pool->outstanding_in_common > 0 && wake_for_common_queue(pool)) {
    }
  if ((worker != 0 && set_has(&control->vacant, worker)) ||
      (control->supervisor_sleeps && atomic_exchange(&control->supervisor_sleeps, false)))
    shs_pool_poke_supervisor(pool);
}

/* The supervisor checks the running jobs once in every shortest time limit, so it must hear of a
 * shorter one. */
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
    shs_holding_add(holding, message->memory_count, payload->block);
  return status;
}

int shs_pool_submit(struct shs_pool *pool, const struct shs_job_settings *settings,
                    const struct shs_outgoing *message, struct shs_job **job) {
  struct queue_id queue = {settings->worker, settings->priority};
  struct terms own = {.time_limit = settings->time_limit},
               *terms = own.time_limit != 0 ? &own : NULL;
  struct payload payload;
  struct shs_holding holding;
  int status = shs_pool_prepare(pool, message, terms, &payload, &holding);
  if (status == 0)
    status = shs_pool_make_room(pool, queue, 1);
  if (status < 0) {
    shs_holding_release(&holding);
    return status;
  }
  *job = shs_pool_append(pool, queue, terms, &payload);
  (*job)->holding = holding;
  shs_pool_announce(pool, queue.worker, 1);
  return 0;
}

uint64_t shs_pool_next_number(const struct shs_pool *pool) {
  return pool->submitted + 1;
}

void shs_pool_cancel(struct shs_pool *pool, struct shs_job *job, bool kills) {
  struct cell *cell = cell_of(job);
  uint32_t word = cell->word, worker = cell_worker(word);
  job->is_counted = false;
  if (cell_state(word) != CELL_RUNNING)
    return;
  /* If the job ends first, this does no harm: no other job has its number. */
  info_of(pool->control, worker)->cancelled_job = job->number;
  if (kills &&
      atomic_compare_exchange_strong(&cell->word, &word, cell_word(CELL_CANCELLED, worker)))
    shs_pool_poke_supervisor(pool);
}

int shs_pool_set_update(struct shs_pool *pool, const struct shs_outgoing *message) {
  SHS_ASSERT(message->length > 0 && message->memory_count == 0);
  if (pool->has_stopped)
    return shs_pool_explain_stop(pool);
  struct shs_memory *block = NULL;
  int status = shs_heap_alloc_beside(pool->block, message->length, &block);
  if (status < 0)
    return status;
  shs_heap_count_as_overhead(block);
  memcpy(block->base, message->bytes, message->length);
  pool->control->update_block = shs_heap_block_id(block);
  shs_pool_release(pool->update_block);
  pool->update_block = block;
  return 0;
}
