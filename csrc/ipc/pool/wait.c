/* The caller's wait for a result: by itself, or through a descriptor in an event loop. */
#include "core/base/error.h"
#include "ipc/pool/caller.h"
#include "os/notifier.h"

/* The longest that the supervisor's death, or a signal just before sleeping, goes unnoticed. */
#define NAP (100 * SHS_MILLISECOND)

static bool has_finished_job(void *context) {
  struct shs_pool *pool = context;
  return pool->put_back != NULL || shs_pool_find_finished(pool) != NULL;
}

/* A worker finishes a cell and then reads `caller_sleeps`. This sets `caller_sleeps` and then reads
 * the cells, so at least one of the two sees the other. */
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

/* When the workers have a job for every CPU, a spinning caller would take its CPU from one. */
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
  if (shs_pool_is_watched(pool))
    return shs_os_handle_number(pool->listener);
  if (pool->has_stopped && !shs_os_handle_is_set(pool->notifier))
    return shs_pool_explain_stop(pool);
  int status = shs_os_listener_open(pool->notifier, pool->has_stopped ? SHS_NO_HANDLE : pool->link,
                                    &pool->listener);
  if (status < 0)
    return shs_fail_system(status, "cannot make the pool's descriptor");
  shs_pool_count_handles(pool);
  if (pool->control != NULL)
    pool->control->notifier_armed = true;
  shs_pool_clear_readable_if_idle(pool);
  return shs_os_handle_number(pool->listener);
}

bool shs_pool_is_watched(const struct shs_pool *pool) {
  return shs_os_handle_is_set(pool->listener);
}

void shs_pool_set_readable(struct shs_pool *pool) {
  if (shs_os_handle_is_set(pool->listener) && !pool->set_by_caller) {
    shs_os_notifier_set(pool->notifier);
    pool->set_by_caller = true;
  }
}

/* Only the first result after a clearing costs a system call: its worker clears `notifier_armed`,
 * sets the notifier, and sets `notifier_was_set`. The caller arms it again only once it has seen
 * that setting. If it armed it earlier, a late setting could leave the descriptor readable with no
 * flag to show it. */
void shs_pool_clear_readable(struct shs_pool *pool) {
  struct control *control = pool->control;
  if (!shs_os_handle_is_set(pool->listener))
    return;
  bool was_set = control != NULL && control->notifier_was_set &&
                 atomic_exchange(&control->notifier_was_set, false);
  if (!was_set && !pool->set_by_caller && (control == NULL || control->notifier_armed))
    return;
  pool->set_by_caller = false;
  if ((shs_os_notifier_clear(pool->notifier) || was_set) && control != NULL)
    control->notifier_armed = true;
}

void shs_pool_clear_readable_if_idle(struct shs_pool *pool) {
  shs_pool_clear_readable(pool);
  if (shs_os_handle_is_set(pool->listener) && pool->outstanding > 0 && has_finished_job(pool))
    shs_pool_set_readable(pool);
}
