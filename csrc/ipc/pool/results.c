/* The caller's wait for results, and their delivery. */
#include <stdio.h>

#include "core/base/error.h"
#include "core/heap.h"
#include "ipc/pool/caller.h"
#include "os/bell.h"

/* The longest that the supervisor's death, or a signal just before sleeping, goes unnoticed. */
#define NAP (100 * SHS_MILLISECOND)

uint64_t shs_pool_outstanding(const struct shs_pool *pool) {
  return pool->outstanding;
}

static bool take_early(struct shs_pool *pool, uint64_t number, struct shs_os_parcel *parcel) {
  for (struct early_parcel **link = &pool->early, *early; (early = *link) != NULL;
       link = &early->next) {
    if (early->parcel.tag == number) {
      *parcel = early->parcel;
      *link = early->next;
      shs_os_free(early);
      return true;
    }
  }
  return false;
}

static void keep_for_later(struct shs_pool *pool, struct shs_os_parcel *parcel) {
  struct early_parcel *early = shs_os_alloc(sizeof *early);
  if (early == NULL) {
    shs_os_parcel_close(parcel);
    return;
  }
  *early = (struct early_parcel){*parcel, pool->early};
  pool->early = early;
}

/* A job's descriptors are sent before it finishes, so this never has to wait for them. */
static int receive_descriptors(struct shs_pool *pool, uint64_t number,
                               struct shs_os_parcel *parcel) {
  while (!take_early(pool, number, parcel)) {
    int status = shs_os_parcel_receive(pool->socket, &pool->arriving, 0);
    if (status < 0 && status != -EMFILE && status != -ENOMEM)
      return -ENOMEM;
    *parcel = pool->arriving;
    pool->arriving = (struct shs_os_parcel){0};
    if (parcel->tag == number)
      break;
    keep_for_later(pool, parcel);
    *parcel = (struct shs_os_parcel){0};
  }
  return parcel->loss;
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
  int lost = may_have_sent ? receive_descriptors(pool, cell->number, &result->parcel) : 0;
  result->descriptors = (struct shs_descriptors){result->parcel.fds, result->parcel.count, 0};
  message->descriptors = &result->descriptors;
  if (status < 0) {
    shs_heap_drop_queued(pool->block, (uint32_t)cell->number);
  } else if (lost < 0 && cell->outcome <= SHS_JOB_RAISED) {
    shs_incoming_commit(message);
    status = shs_fail_system(lost, "the result's %zu descriptors could not be received",
                             result->parcel.count);
  }
  return status;
}

static void read_result(struct shs_pool *pool, const struct cell *cell, struct shs_result *result) {
  uint32_t word = cell->word;
  result->number = cell->number;
  result->worker = cell_worker(word);
  result->parcel = (struct shs_os_parcel){0};
  if (cell_state(word) == CELL_FINISHED) {
    result->outcome = cell->outcome;
    if (read_message(pool, cell, result) < 0)
      replace_with_text(result, SHS_JOB_UNDELIVERED, shs_error_message());
  } else {
    shs_pool_explain_stop(pool);
    result->worker = 0;
    replace_with_text(result, pool->lost_supervisor ? SHS_JOB_DIED : SHS_JOB_CANCELLED,
                      shs_error_message());
  }
}

/* NULL if there is no memory for it, and the job then stays as it is. */
static struct shs_result *take_result(struct shs_pool *pool, struct shs_job *job) {
  struct shs_result *result = pool->spare != NULL ? pool->spare : shs_os_alloc(sizeof *result);
  if (result == NULL)
    return NULL;
  pool->spare = NULL;
  read_result(pool, cell_of(job), result);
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
  shs_pool_ring(pool);
}

/* A loop keeps the failure of its earliest range. */
static void give_to_loop(struct shs_pool *pool, struct shs_loop *loop, struct shs_result *result) {
  struct shs_result *other = loop->failure;
  if (loop->is_abandoned || (other != NULL && other->number < result->number))
    other = result;
  else
    loop->failure = result;
  if (other != NULL)
    shs_pool_commit(pool, other);
}

static bool is_quiet_range(const struct shs_job *job) {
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
    if (!is_quiet_range(job) && (*result = take_result(pool, job)) == NULL)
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

static bool has_finished_job(void *context) {
  struct shs_pool *pool = context;
  return pool->put_back != NULL || shs_pool_find_finished(pool) != NULL;
}

/* A worker finishes a cell and then looks at `caller_sleeps`; this does the reverse. */
static int nap(struct shs_pool *pool, int64_t deadline) {
  _Atomic uint32_t *sleeps = &pool->control->caller_sleeps;
  /* Until the supervisor has its lock, nothing wakes this process if it fails. */
  int64_t until = shs_os_now() + (pool->control->is_supervised ? NAP : NAP / 10);
  *sleeps = true;
  int status =
      has_finished_job(pool) ? 0 : shs_os_wait(sleeps, true, until < deadline ? until : deadline);
  if (*sleeps)
    *sleeps = false;
  return status == -ETIMEDOUT && until < deadline ? -EINTR : status;
}

/* With a job for every CPU, a spin succeeds and yet loses: it takes its CPU from a worker. */
static struct shs_spin *spin_for(struct shs_pool *pool) {
  bool is_crowded = pool->workers >= pool->cpus && pool->outstanding >= pool->cpus;
  return is_crowded ? &pool->crowded_spin : &pool->spin;
}

int shs_pool_wait(struct shs_pool *pool, int64_t deadline) {
  if (pool->outstanding == 0 || has_finished_job(pool))
    return 0;
  if (deadline == 0)
    return -ETIMEDOUT;
  return shs_spin_until(spin_for(pool), has_finished_job, pool, deadline) ? 0 : nap(pool, deadline);
}

int shs_pool_descriptor(struct shs_pool *pool) {
  if (pool->listener >= 0)
    return pool->listener;
  if (pool->bell < 0)
    return shs_pool_explain_stop(pool);
  int listener = shs_os_listener_open(pool->bell, pool->has_stopped ? -1 : pool->socket);
  if (listener < 0)
    return shs_fail_system(listener, "cannot make the pool's descriptor");
  shs_usage.descriptors++;
  pool->listener = listener;
  if (pool->control != NULL)
    pool->control->bell_armed = true;
  shs_pool_hush_if_idle(pool);
  return listener;
}

bool shs_pool_is_watched(const struct shs_pool *pool) {
  return pool->listener >= 0;
}

void shs_pool_ring(struct shs_pool *pool) {
  if (pool->listener >= 0 && !pool->rang_itself) {
    shs_os_bell_ring(pool->bell);
    pool->rang_itself = true;
  }
}

/* A worker disarms the bell, rings it, and says so. It is armed again only once that ring is known
 * to have come, or a late ring would leave the descriptor readable with nothing to say so. */
void shs_pool_hush(struct shs_pool *pool) {
  struct control *control = pool->control;
  if (pool->listener < 0)
    return;
  bool was_rung =
      control != NULL && control->bell_rung && atomic_exchange(&control->bell_rung, false);
  if (!was_rung && !pool->rang_itself && (control == NULL || control->bell_armed))
    return;
  pool->rang_itself = false;
  if ((shs_os_bell_hush(pool->bell) || was_rung) && control != NULL)
    control->bell_armed = true;
}

void shs_pool_hush_if_idle(struct shs_pool *pool) {
  shs_pool_hush(pool);
  if (pool->listener >= 0 && pool->outstanding > 0 && has_finished_job(pool))
    shs_pool_ring(pool);
}
