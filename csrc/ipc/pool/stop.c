/* Stopping and freeing a pool, and noticing that its supervisor has died. */
#include "ipc/pool/caller.h"
#include "os/notifier.h"

void shs_pool_let_go(struct shs_pool *pool) {
  shs_pool_forget_jobs(pool);
  while (pool->early != NULL) {
    struct early_batch *early = pool->early;
    pool->early = early->next;
    shs_os_fd_batch_close(&early->batch);
    shs_os_free(early);
  }
  shs_os_fd_batch_close(&pool->arriving);
  shs_os_handle_close(&pool->link);
  shs_os_handle_close(&pool->far_link);
  shs_holding_release(&pool->init_holding);
  shs_pool_release(pool->init_block);
  shs_pool_release(pool->update_block);
  shs_pool_release(pool->block);
  pool->init_block = pool->update_block = pool->block = NULL;
  pool->control = NULL;
  /* An event loop may be watching the descriptor of a pool that stopped by itself. */
  if (!pool->lost_supervisor) {
    shs_os_handle_close(&pool->listener);
    shs_os_handle_close(&pool->notifier);
  }
  shs_pool_count_handles(pool);
}

static void end_supervisor(struct shs_pool *pool, bool kills) {
  pool->control->order = kills ? ORDER_KILL : ORDER_CLOSE;
  shs_pool_poke_supervisor(pool);
  /* A supervisor that is still starting reads no orders, and has no workers yet. */
  if (!pool->control->is_supervised)
    shs_os_child_kill(&pool->supervisor);
  shs_os_child_reap(&pool->supervisor);
  shs_pool_count_handles(pool);
  pool->start_failure = pool->control->start_failure;
  pool->final_restarts = pool->control->restarts;
  if (shs_pool_is_watched(pool))
    shs_os_listener_forget(pool->listener, pool->link);
  shs_pool_sweep();
}

static void stop(struct shs_pool *pool, bool kills) {
  if (pool->supervisor.pid != 0)
    end_supervisor(pool, kills);
  pool->has_stopped = true;
  if (pool->outstanding == 0)
    shs_pool_let_go(pool);
}

void shs_pool_stop(struct shs_pool *pool, bool kills) {
  pool->lost_supervisor = false;
  stop(pool, kills);
}

static bool has_lost_supervisor(struct shs_pool *pool) {
  if (!pool->control->is_supervised)
    return shs_os_child_has_ended(&pool->supervisor);
  if (shs_os_robust_lock(&pool->control->life, 0) < 0)
    return false;
  shs_os_robust_unlock(&pool->control->life);
  return true;
}

bool shs_pool_notice_loss(struct shs_pool *pool) {
  if (pool->supervisor.pid == 0 || !has_lost_supervisor(pool))
    return false;
  pool->lost_supervisor = true;
  stop(pool, true);
  return true;
}

void shs_pool_free(struct shs_pool *pool) {
  if (shs_pool_is_inherited(pool)) {
    shs_os_handle_close(&pool->supervisor.process);
    shs_os_handle_close(&pool->supervisor.transcript);
  } else {
    shs_pool_stop(pool, true);
  }
  pool->lost_supervisor = false;
  shs_pool_let_go(pool);
  shs_os_free(pool);
}
