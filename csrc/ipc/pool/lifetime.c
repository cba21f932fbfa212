/* Making, starting, stopping and freeing a pool. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/error.h"
#include "core/heap.h"
#include "ipc/pool/caller.h"
#include "os/bell.h"
#include "os/descriptor.h"
#include "os/memory.h"
#include "os/system.h"

/* The longest that the end of a program which never accepts goes unnoticed. */
#define ACCEPTANCE_NAP (10 * SHS_MILLISECOND)

/* How long the caller waits for a lock of the heap's in order to tidy up. A stopped process may
 * have it, and the next sweep does what is left. */
#define TIDYING_PATIENCE (20 * SHS_MILLISECOND)

static uint64_t forks_behind;

static void count_fork(void) {
  forks_behind++;
}

static struct shs_fork_hooks fork_hooks = {.in_child = count_fork};

bool shs_pool_is_inherited(const struct shs_pool *pool) {
  return pool->birth != forks_behind;
}

bool shs_pool_is_running(const struct shs_pool *pool) {
  return pool->supervisor.pid != 0 && !shs_pool_is_inherited(pool);
}

int32_t shs_pool_pid(const struct shs_pool *pool, uint32_t worker) {
  return pool->has_stopped ? 0 : post_of(pool->control, worker)->pid;
}

static void close_counted(int *fd) {
  shs_usage.descriptors -= *fd >= 0;
  shs_os_close(*fd);
  *fd = -1;
}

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
  control->bell = pool->bell;
  control->socket = pool->far_socket;
  for (size_t i = 0; i < settings->kept_count; i++)
    control->kept_fds[control->kept_count++] = settings->kept_fds[i];
  control->kept_fds[control->kept_count++] = pool->far_socket;
  shs_os_robust_init(&control->life);
  shs_os_robust_init(&control->socket_lock);
  for (uint32_t worker = 1; worker <= settings->workers; worker++)
    set_add(&control->absent, worker);
}

static int prepare_for_workers(struct shs_pool *pool, const struct shs_pool_settings *settings) {
  int sockets[2];
  int status = shs_os_socket_pair(sockets);
  if (status < 0)
    return shs_fail_system(status, "cannot make a pool");
  shs_usage.descriptors += 2;
  pool->socket = sockets[0];
  pool->far_socket = sockets[1];
  size_t bytes = sizeof(struct control) + settings->workers * sizeof(struct post);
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
  shs_process_lock();
  shs_process_on_fork(&fork_hooks);
  shs_process_unlock();
  pool->workers = settings->workers;
  pool->cpus = (uint32_t)shs_os_cpus_allowed();
  pool->crowded_spin.is_brief = true;
  pool->birth = forks_behind;
  pool->socket = pool->far_socket = pool->transcript = pool->listener = pool->supervisor.fd = -1;
  pool->bell = shs_os_bell_open();
  shs_usage.descriptors += pool->bell >= 0;
  int status = pool->bell < 0 ? shs_fail_system(pool->bell, "cannot make a pool") : 0;
  if (status == 0 && settings->workers > 0)
    status = prepare_for_workers(pool, settings);
  if (status < 0)
    shs_pool_free(pool);
  else
    *made = pool;
  return status;
}

static void note_start(struct shs_pool *pool) {
  close_counted(&pool->far_socket);
  shs_usage.descriptors += pool->supervisor.fd >= 0;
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
    /* From here they are the workers', whatever becomes of this copy of the pool. */
    pool->far_socket = pool->bell = -1;
    pool->control->start_failure = disown != NULL ? disown(pool->block) : 0;
    if (pool->control->start_failure < 0)
      shs_os_leave(1);
    shs_pool_supervise(shs_memory_retain(pool->block), run, context);
  }
  note_start(pool);
  return 0;
}

int shs_pool_invite(const struct shs_pool *pool, char invitation[SHS_POOL_INVITATION_ROOM]) {
  int fd = shs_heap_descriptor(pool->block);
  (void)snprintf(invitation, SHS_POOL_INVITATION_ROOM, "%d:%" PRIu64, fd,
                 shs_heap_block_id(pool->block));
  return fd < 0 ? fd : 0;
}

static int spawn_with(struct shs_pool *pool, const char *const arguments[], int heap) {
  const struct control *control = pool->control;
  int fds[SHS_POOL_MAX_KEPT_FDS + 4] = {heap, pool->bell};
  size_t count = 2 + control->kept_count;
  memcpy(fds + 2, control->kept_fds, control->kept_count * sizeof *fds);
  if (control->error_stream >= 0)
    fds[count++] = control->error_stream;
  int status = shs_os_child_spawn(&pool->supervisor, arguments, fds, count, pool->transcript);
  if (status < 0)
    return shs_fail_system(status, "cannot run %s for a pool (the option luajit gives its path)",
                           arguments[0]);
  note_start(pool);
  return 0;
}

int shs_pool_spawn(struct shs_pool *pool, const char *const arguments[]) {
  int heap = shs_heap_descriptor(pool->block);
  if (heap < 0)
    return heap;
  int transcript = shs_os_anonymous_file("shstore-transcript");
  if (transcript < 0)
    return shs_fail_system(transcript, "cannot start a pool");
  pool->transcript = transcript;
  shs_usage.descriptors++;
  int stream = shs_os_duplicate(SHS_STANDARD_ERROR);
  if (stream < 0 && stream != -EBADF)
    return shs_fail_system(stream, "cannot start a pool");
  pool->control->error_stream = stream < 0 ? -1 : stream;
  int status = spawn_with(pool, arguments, heap);
  shs_os_close(stream);
  return status;
}

static int explain_refusal(const struct shs_pool *pool) {
  if (shs_os_child_was_killed(&pool->supervisor))
    return shs_fail(ECHILD, "the pool's supervisor died as it started: a signal ended it");
  char said[SHS_ERROR_ROOM];
  shs_os_read_transcript(pool->transcript, said, sizeof said);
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
  close_counted(&pool->transcript);
  return status;
}

int shs_pool_accept(const char *invitation, shs_worker_main *run, void *context) {
  char *rest = NULL;
  int fd = (int)strtol(invitation, &rest, 10);
  if (*rest != ':')
    return shs_fail(EINVAL, "that is no invitation to a pool");
  shs_os_close_on_exec(fd);
  struct shs_memory *block = NULL;
  int status = shs_heap_join(fd, strtoull(rest + 1, NULL, 10), &block);
  if (status < 0)
    return status;
  shs_os_close_on_exec(control_in(block)->bell);
  shs_os_close_on_exec(control_in(block)->socket);
  shs_os_end_transcript(control_in(block)->error_stream);
  shs_pool_supervise(block, run, context);
}

void shs_pool_poke_supervisor(const struct shs_pool *pool) {
  /* A full socket means that it has pokes enough to read. */
  struct shs_os_parcel poke = {0};
  shs_os_parcel_send(pool->socket, &poke, 0);
}

void shs_pool_release(struct shs_memory *memory) {
  int64_t patience = shs_heap_set_patience(TIDYING_PATIENCE);
  shs_memory_release(memory);
  shs_heap_set_patience(patience);
}

void shs_pool_let_go(struct shs_pool *pool) {
  shs_pool_forget_jobs(pool);
  while (pool->early != NULL) {
    struct early_parcel *early = pool->early;
    pool->early = early->next;
    shs_os_parcel_close(&early->parcel);
    shs_os_free(early);
  }
  shs_os_parcel_close(&pool->arriving);
  close_counted(&pool->socket);
  close_counted(&pool->far_socket);
  close_counted(&pool->transcript);
  shs_holding_release(&pool->init_holding);
  shs_pool_release(pool->init_block);
  shs_pool_release(pool->block);
  pool->init_block = pool->block = NULL;
  pool->control = NULL;
  /* An event loop may be watching the descriptor of a pool that stopped by itself. */
  if (!pool->lost_supervisor) {
    close_counted(&pool->listener);
    close_counted(&pool->bell);
  }
}

static void end_supervisor(struct shs_pool *pool, bool kills) {
  pool->control->order = kills ? ORDER_KILL : ORDER_CLOSE;
  shs_pool_poke_supervisor(pool);
  /* One that has not begun reads no orders, and has no workers. */
  if (!pool->control->is_supervised)
    shs_os_child_kill(&pool->supervisor);
  shs_usage.descriptors -= pool->supervisor.fd >= 0;
  shs_os_child_reap(&pool->supervisor);
  pool->start_failure = pool->control->start_failure;
  if (pool->listener >= 0)
    shs_os_listener_forget(pool->listener, pool->socket);
  int64_t patience = shs_heap_set_patience(TIDYING_PATIENCE);
  shs_heap_sweep();
  shs_heap_set_patience(patience);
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

int shs_pool_explain_stop(const struct shs_pool *pool) {
  if (pool->start_failure < 0)
    return shs_fail_system(pool->start_failure, "the pool's supervisor could not start");
  if (pool->lost_supervisor)
    return shs_fail(ECHILD, "the pool's supervisor died, and its workers with it; make a new pool");
  return shs_fail(EPIPE, "the pool is closed");
}

void shs_pool_free(struct shs_pool *pool) {
  if (shs_pool_is_inherited(pool))
    close_counted(&pool->supervisor.fd);
  else
    shs_pool_stop(pool, true);
  pool->lost_supervisor = false;
  shs_pool_let_go(pool);
  shs_os_free(pool);
}
