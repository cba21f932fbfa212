/* Making a pool, and starting its supervisor. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/error.h"
#include "core/heap.h"
#include "ipc/pool/caller.h"
#include "os/notifier.h"

/* How often to check whether a spawned supervisor has ended without accepting. */
#define ACCEPTANCE_NAP (10 * SHS_MILLISECOND)

static int keep_init(struct shs_pool *pool, const struct shs_outgoing *init) {
  if (init->length == 0)
    return 0;
  int status = shs_heap_alloc_beside(pool->block, init->length, &pool->init_block);
  if (status < 0)
    return status;
  shs_heap_count_as_overhead(pool->init_block);
  memcpy(pool->init_block->base, init->bytes, init->length);
  pool->control->init_block = shs_heap_block_id(pool->init_block);
  return shs_holding_take(&pool->init_holding, init, 0);
}

static void write_settings(struct shs_pool *pool, const struct shs_pool_settings *settings) {
  struct control *control = pool->control;
  control->workers = settings->workers;
  control->caller_pid = shs_os_pid();
  control->job_timeout = settings->job_timeout;
  control->max_jobs = settings->max_jobs;
  control->seed = settings->seed;
  control->scoped = settings->scoped;
  control->notifier = pool->notifier;
  control->link = pool->far_link;
  for (size_t i = 0; i < settings->kept_count; i++)
    control->kept_fds[control->kept_count++] = settings->kept_fds[i];
  shs_os_robust_init(&control->life);
  shs_os_robust_init(&control->link_lock);
  for (uint32_t worker = 1; worker <= settings->workers; worker++)
    set_add(&control->absent, worker);
}

static int prepare_for_workers(struct shs_pool *pool, const struct shs_pool_settings *settings) {
  int status = shs_os_link_open(&pool->link, &pool->far_link);
  if (status < 0)
    return shs_fail_system(status, "cannot make a pool");
  size_t bytes = sizeof(struct control) + settings->workers * sizeof(struct worker_info);
  status = shs_heap_alloc(bytes, true, &pool->block);
  if (status < 0)
    return status;
  shs_heap_count_as_overhead(pool->block);
  pool->control = control_in(pool->block);
  write_settings(pool, settings);
  return keep_init(pool, &settings->init);
}

int shs_pool_create(const struct shs_pool_settings *settings, struct shs_pool **made) {
  struct shs_pool *pool =
      shs_os_alloc_zeroed(1, sizeof *pool + (settings->workers + 1) * sizeof *pool->queues);
  if (pool == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot make a pool");
  pool->workers = settings->workers;
  pool->cpus = (uint32_t)shs_os_cpus_allowed();
  pool->crowded_spin.is_brief = true;
  pool->birth = shs_pool_forks_behind();
  int status = shs_os_notifier_open(&pool->notifier);
  if (status < 0)
    shs_error_set_system(status, "cannot make a pool");
  if (status == 0 && settings->workers > 0)
    status = prepare_for_workers(pool, settings);
  shs_pool_count_handles(pool);
  if (status < 0)
    shs_pool_free(pool);
  else
    *made = pool;
  return status;
}

static void note_start(struct shs_pool *pool) {
  shs_os_handle_close(&pool->far_link);
  shs_os_handle_close(&pool->supervisor.transcript);
  shs_pool_count_handles(pool);
}

int shs_pool_fork(struct shs_pool *pool, shs_worker_main *run, void *context,
                  int (*disown)(const struct shs_memory *kept)) {
  int status = shs_heap_expect_fork();
  if (status == 0 && (status = shs_os_child_fork(&pool->supervisor)) < 0)
    shs_error_set_system(status, "cannot start a pool (see ulimit -u)");
  if (status < 0) {
    shs_heap_cancel_fork();
    return status;
  }
  if (pool->supervisor.pid == 0) {
    /* The workers need these two, so freeing this copy of the pool must not close them. */
    shs_pool_notifier = pool->notifier;
    pool->far_link = pool->notifier = SHS_NO_HANDLE;
    pool->handles -= 2;
    pool->control->start_failure = disown != NULL ? disown(pool->block) : 0;
    if (pool->control->start_failure < 0)
      shs_os_leave(1);
    shs_pool_supervise(shs_memory_retain(pool->block), pool->control->link, run, context);
  }
  note_start(pool);
  return 0;
}

/* The caller's pid, its handle for the heap, and the control block's id. */
int shs_pool_invite(const struct shs_pool *pool, char invitation[SHS_POOL_INVITATION_ROOM]) {
  struct shs_os_handle heap;
  int status = shs_heap_export(pool->block, &heap);
  (void)snprintf(invitation, SHS_POOL_INVITATION_ROOM, "%" PRId32 ":%d:%" PRIu64, shs_os_pid(),
                 shs_os_handle_number(heap), shs_heap_block_id(pool->block));
  return status;
}

int shs_pool_spawn(struct shs_pool *pool, const char *const arguments[]) {
  struct shs_os_handle heap;
  int exported = shs_heap_export(pool->block, &heap);
  if (exported < 0)
    return exported;
  struct control *control = pool->control;
  struct shs_os_handle shared[3 + SHS_POOL_MAX_KEPT_FDS] = {heap, pool->notifier, pool->far_link};
  memcpy(shared + 3, control->kept_fds, control->kept_count * sizeof *shared);
  int status = shs_os_child_spawn(&pool->supervisor, arguments, shared, 3 + control->kept_count,
                                  &control->error_stream);
  if (status < 0)
    return shs_fail_system(status, "cannot run %s for a pool (the option luajit gives its path)",
                           arguments[0]);
  shs_pool_count_handles(pool);
  return 0;
}

static int explain_refusal(const struct shs_pool *pool) {
  if (shs_os_child_was_killed(&pool->supervisor))
    return shs_fail(ECHILD, "the pool's supervisor died as it started: a signal ended it");
  char said[SHS_ERROR_ROOM];
  shs_os_child_read_transcript(&pool->supervisor, said, sizeof said);
  char *traceback = strstr(said, "\nstack traceback:");
  size_t length = traceback != NULL ? (size_t)(traceback - said) : strlen(said);
  length -= length > 0 && said[length - 1] == '\n';
  return shs_fail(ECHILD, "the pool's supervisor could not start: %.*s",
                  length > 0 ? (int)length : SHS_ERROR_ROOM,
                  length > 0 ? said : "its program ended in silence (is the option luajit right?)");
}

int shs_pool_await_acceptance(struct shs_pool *pool) {
  _Atomic uint32_t *is_supervised = &pool->control->is_supervised;
  shs_os_wait(is_supervised, false, shs_os_now() + ACCEPTANCE_NAP);
  bool has_ended = !*is_supervised && shs_os_child_has_ended(&pool->supervisor);
  if (!*is_supervised && !has_ended)
    return -EINTR;
  int status = *is_supervised ? 0 : explain_refusal(pool);
  note_start(pool);
  return status;
}

static int join(const char *invitation, struct shs_memory **block) {
  char *rest = NULL;
  int32_t caller = (int32_t)strtol(invitation, &rest, 10);
  int32_t number = *rest == ':' ? (int32_t)strtol(rest + 1, &rest, 10) : -1;
  if (*rest != ':')
    return shs_fail(EINVAL, "that is no invitation to a pool");
  struct shs_os_handle heap;
  int status = shs_os_inherit(caller, shs_os_handle_from_number(number), &heap);
  if (status < 0)
    return shs_fail_system(status, "cannot reach the heap of the pool's caller");
  return shs_heap_join(heap, strtoull(rest + 1, NULL, 10), block);
}

int shs_pool_accept(const char *invitation, shs_worker_main *run, void *context) {
  struct shs_memory *block = NULL;
  int status = join(invitation, &block);
  if (status < 0)
    return status;
  struct control *control = control_in(block);
  status = shs_os_inherit(control->caller_pid, control->notifier, &shs_pool_notifier);
  if (status == 0 && control->is_supervised) {
    shs_pool_enlist(block, run, context);
    return shs_fail(EINVAL, "that pool has a supervisor already");
  }
  struct shs_os_handle link = SHS_NO_HANDLE;
  if (status == 0)
    status = shs_os_inherit(control->caller_pid, control->link, &link);
  if (status < 0)
    return shs_fail_system(status, "cannot reach the pool's caller");
  shs_os_end_transcript(control->caller_pid, control->error_stream);
  shs_pool_supervise(block, link, run, context);
}
