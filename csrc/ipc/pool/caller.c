/* What all parts of the caller's side use: the pool's status, and letting go of things. */
#include "ipc/pool/caller.h"
#include "core/base/error.h"
#include "core/heap.h"

/* How long the caller waits for a lock of the heap's in order to tidy up. A stopped process may
 * have it, and the next sweep does what is left. */
#define TIDYING_TIMEOUT (20 * SHS_MILLISECOND)

static uint64_t forks_behind;

static void count_fork(void) {
  forks_behind++;
}

static struct shs_fork_hooks fork_hooks = {.in_child = count_fork};

uint64_t shs_pool_forks_behind(void) {
  shs_process_lock();
  shs_process_on_fork(&fork_hooks);
  shs_process_unlock();
  return forks_behind;
}

bool shs_pool_is_inherited(const struct shs_pool *pool) {
  return pool->birth != forks_behind;
}

bool shs_pool_is_running(const struct shs_pool *pool) {
  return pool->supervisor.pid != 0 && !shs_pool_is_inherited(pool);
}

int32_t shs_pool_pid(const struct shs_pool *pool, uint32_t worker) {
  return pool->has_stopped ? 0 : info_of(pool->control, worker)->pid;
}

int shs_pool_explain_stop(const struct shs_pool *pool) {
  if (pool->start_failure < 0)
    return shs_fail_system(pool->start_failure, "the pool's supervisor could not start");
  if (pool->lost_supervisor)
    return shs_fail(ECHILD, "the pool's supervisor died, and its workers with it; make a new pool");
  return shs_fail(EPIPE, "the pool is closed");
}

void shs_pool_poke_supervisor(const struct shs_pool *pool) {
  shs_os_link_poke(pool->link);
}

void shs_pool_count_handles(struct shs_pool *pool) {
  const struct shs_os_child *child = &pool->supervisor;
  const struct shs_os_handle all[] = {pool->link,       pool->far_link, pool->notifier,
                                      pool->listener,   child->process, child->group,
                                      child->transcript};
  int count = 0;
  for (size_t i = 0; i < sizeof all / sizeof *all; i++)
    count += shs_os_handle_is_set(all[i]);
  shs_usage.descriptors += count - pool->handles;
  pool->handles = count;
}

void shs_pool_release(struct shs_memory *memory) {
  int64_t timeout = shs_heap_set_lock_timeout(TIDYING_TIMEOUT);
  shs_memory_release(memory);
  shs_heap_set_lock_timeout(timeout);
}

void shs_pool_sweep(void) {
  int64_t timeout = shs_heap_set_lock_timeout(TIDYING_TIMEOUT);
  shs_heap_sweep();
  shs_heap_set_lock_timeout(timeout);
}

static struct shs_memory **memories_of(struct shs_holding *holding) {
  return holding->count > 1 ? holding->many : &holding->one;
}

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

void shs_holding_add(struct shs_holding *holding, size_t index, struct shs_memory *memory) {
  memories_of(holding)[index] = memory;
}
