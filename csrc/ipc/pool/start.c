/* Making a pool, and starting its supervisor. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/error.h"
#include "core/heap.h"
#include "ipc/pool/caller.h"
#include "os/descriptor.h"
#include "os/memory.h"
#include "os/notifier.h"

/* The longest that the end of a program which never accepts goes unnoticed. */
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
  pool->socket = pool->far_socket = pool->transcript = pool->listener = pool->supervisor.fd = -1;
  pool->notifier = shs_os_notifier_open();
  shs_usage.descriptors += pool->notifier >= 0;
  int status = pool->notifier < 0 ? shs_fail_system(pool->notifier, "cannot make a pool") : 0;
  if (status == 0 && settings->workers > 0)
    status = prepare_for_workers(pool, settings);
  if (status < 0)
    shs_pool_free(pool);
  else
    *made = pool;
  return status;
}

static void note_start(struct shs_pool *pool) {
  shs_pool_close_fd(&pool->far_socket);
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
    pool->far_socket = pool->notifier = -1;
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
  int fds[SHS_POOL_MAX_KEPT_FDS + 4] = {heap, pool->notifier};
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
  shs_pool_close_fd(&pool->transcript);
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
  shs_os_close_on_exec(control_in(block)->notifier);
  shs_os_close_on_exec(control_in(block)->socket);
  shs_os_end_transcript(control_in(block)->error_stream);
  shs_pool_supervise(block, run, context);
}
