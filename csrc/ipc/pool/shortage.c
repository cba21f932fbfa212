/* When shared memory runs out: asking the workers to collect their garbage. An idle worker with a
 * large Lua heap puts that off, and may be holding storages that nobody uses. */
#include "ipc/pool/caller.h"

/* How long to wait for a worker to collect. It does so only between jobs, so the wait for a busy
 * one is short. An idle one is late only if it has been stopped. */
#define BUSY_TIMEOUT (100 * SHS_MILLISECOND)
#define IDLE_TIMEOUT (10 * SHS_SECOND)
/* How soon a worker that has died or taken a job is noticed. */
#define NAP (5 * SHS_MILLISECOND)

static void await_answer(struct worker_info *info, int64_t asked_at) {
  while (info->garbage == GARBAGE_WANTED && info->pid != 0) {
    int64_t now = shs_os_now();
    if (now - asked_at >= (info->is_busy ? BUSY_TIMEOUT : IDLE_TIMEOUT))
      return;
    (void)shs_os_wait(&info->garbage, GARBAGE_WANTED, now + NAP);
  }
}

void shs_pool_ask_for_garbage(struct control *control, uint32_t asker) {
  struct worker_set asked = {0};
  for (uint32_t worker = 1; worker <= control->workers; worker++) {
    struct worker_info *info = info_of(control, worker);
    uint32_t found = GARBAGE_POSSIBLE;
    if (worker == asker)
      continue;
    if (atomic_compare_exchange_strong(&info->garbage, &found, GARBAGE_WANTED))
      shs_pool_notify_worker(control, worker);
    /* A worker that was asked earlier and is still busy is in a long job, so do not wait for it. */
    if (found == GARBAGE_POSSIBLE || !info->is_busy)
      set_add(&asked, worker);
  }
  int64_t asked_at = shs_os_now();
  for (uint32_t worker = 1; worker <= control->workers; worker++)
    if (set_has(&asked, worker))
      await_answer(info_of(control, worker), asked_at);
}

void shs_pool_reclaim(struct shs_pool *pool) {
  if (pool->control != NULL && !pool->has_stopped && !shs_pool_is_inherited(pool))
    shs_pool_ask_for_garbage(pool->control, 0);
}
