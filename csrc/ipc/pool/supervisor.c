/* The process between the caller and its workers. It has one thread and runs none of the host's
 * code, so every worker that it forks starts from the same state. */
#include <signal.h>
#include <stdio.h>

#include "core/error.h"
#include "core/heap.h"
#include "ipc/pool/shared.h"
#include "os/bell.h"
#include "os/descriptor.h"
#include "os/probe.h"
#include "os/process.h"
#include "os/watch.h"

/* How long idle workers get to write out their files when the pool closes. */
#define CLOSING_TIME (5 * SHS_SECOND)
/* A worker killed before its init is not at fault, unless that keeps happening. */
#define EARLY_KILLS_FORGIVEN 3

struct vacancy {
  struct cursor own;
  uint32_t early_kills;
  bool was_started;
  /* Why the last start failed, until a job has been told. */
  char failure[SHS_POOL_INLINE_BYTES];
};

struct supervisor {
  struct shs_memory *block;
  struct control *control;
  shs_worker_main *run;
  void *context;
  struct shs_os_watch watch;
  struct cursor common;
  struct vacancy *vacancies;
  int64_t continued_at;
};

static void describe_ending(char *text, size_t room, const char *when, int ending) {
  const char *name = ending < 0 ? shs_os_signal_name(-ending) : NULL;
  if (ending >= 0)
    (void)snprintf(text, room, "died%s: exit status %d", when, ending);
  else
    (void)snprintf(text, room, "died%s: killed by %s%s (signal %d)%s", when,
                   name ? "SIG" : "a signal", name ? name : "", -ending,
                   ending == -SIGKILL ? "; the out-of-memory killer is a likely cause" : "");
}

/* Unconditional, since a worker may have died between clearing a flag and acting on it. */
static void rouse_caller(struct control *control) {
  shs_os_bell_ring(control->bell);
  control->bell_rung = true;
  control->caller_sleeps = false;
  shs_os_wake(&control->caller_sleeps, 1);
}

static void fail_cell(struct cell *cell, uint32_t worker, enum shs_outcome outcome,
                      const char *text) {
  shs_cell_write_text(cell, outcome, text);
  SHS_STEP("pool.failure_written");
  cell->word = cell_word(CELL_FINISHED, worker);
}

/* The cell that a worker has claimed and not finished, in `*segment`; or NULL. */
static struct cell *open_running_cell(const struct supervisor *supervisor, uint32_t worker,
                                      struct shs_memory **segment) {
  struct post *post = post_of(supervisor->control, worker);
  uint64_t id = post->segment;
  uint32_t index = post->cell;
  int status = id == 0 ? -ESTALE : shs_heap_open_block(supervisor->block, id, segment);
  /* A job that cannot be looked at might never end. With the supervisor gone, they all do. */
  if (status < 0 && status != -ESTALE)
    shs_os_leave(1);
  if (status < 0)
    return NULL;
  if (index < segment_in(*segment)->capacity) {
    struct cell *cell = &segment_in(*segment)->cells[index];
    uint32_t word = cell->word;
    if (cell_worker(word) == worker && cell_state(word) != CELL_FINISHED)
      return cell;
  }
  shs_memory_release(*segment);
  return NULL;
}

static void fail_running_job(const struct supervisor *supervisor, uint32_t worker, int ending) {
  struct shs_memory *segment = NULL;
  struct cell *cell = open_running_cell(supervisor, worker, &segment);
  if (cell == NULL)
    return;
  shs_heap_drop_queued(supervisor->block, (uint32_t)cell->number);
  char text[SHS_POOL_INLINE_BYTES];
  bool is_overdue = cell_state(cell->word) == CELL_OVERDUE;
  if (is_overdue)
    (void)snprintf(text, sizeof text, "timed out: the job ran longer than job_timeout (%g s)",
                   (double)supervisor->control->job_timeout / SHS_SECOND);
  else
    describe_ending(text, sizeof text, "", ending);
  fail_cell(cell, worker, is_overdue ? SHS_JOB_TIMED_OUT : SHS_JOB_DIED, text);
  shs_memory_release(segment);
}

static int32_t fork_worker(const struct supervisor *supervisor) {
  int32_t pid = shs_heap_expect_fork();
  if (pid == 0 && (pid = shs_os_watch_fork(&supervisor->watch)) < 0)
    shs_error_set_system(pid, "cannot fork (see ulimit -u)");
  if (pid < 0)
    shs_heap_cancel_fork();
  return pid;
}

static void start_worker(struct supervisor *supervisor, uint32_t worker) {
  struct control *control = supervisor->control;
  struct post *post = post_of(control, worker);
  struct vacancy *vacancy = &supervisor->vacancies[worker - 1];
  post->phase = PHASE_STARTING;
  post->restarts += vacancy->was_started;
  vacancy->was_started = true;
  set_remove(&control->vacant, worker);
  int32_t pid = fork_worker(supervisor);
  if (pid == 0) {
    post->pid = shs_os_pid();
    shs_pool_work(supervisor->block, worker, supervisor->run, supervisor->context);
  }
  SHS_STEP("pool.worker_forked");
  post->pid = pid > 0 ? pid : 0;
  if (pid < 0) {
    (void)snprintf(vacancy->failure, sizeof vacancy->failure, "could not be started: %.200s",
                   shs_error_message());
    set_add(&control->vacant, worker);
  }
}

/* A worker that never got to work is replaced only when a job comes, so that an init which always
 * fails costs one fork for each job and not a loop of them. */
static void replace_worker(struct supervisor *supervisor, uint32_t worker, int ending) {
  struct vacancy *vacancy = &supervisor->vacancies[worker - 1];
  enum worker_phase phase = post_of(supervisor->control, worker)->phase;
  vacancy->early_kills = phase == PHASE_STARTING ? vacancy->early_kills + 1 : 0;
  if (phase == PHASE_WORKING || (phase == PHASE_STARTING && ending == -SIGKILL &&
                                 vacancy->early_kills <= EARLY_KILLS_FORGIVEN)) {
    start_worker(supervisor, worker);
    return;
  }
  if (phase == PHASE_STARTING || phase == PHASE_IN_INIT)
    describe_ending(vacancy->failure, sizeof vacancy->failure,
                    phase == PHASE_IN_INIT ? " in init" : " while starting", ending);
  set_add(&supervisor->control->vacant, worker);
}

static void wake_sleepers(struct control *control) {
  for (uint32_t worker = 1; worker <= control->workers; worker++)
    if (set_has(&control->asleep, worker))
      shs_pool_wake_worker(control, worker);
}

static void bury(struct supervisor *supervisor, uint32_t worker, int ending) {
  struct control *control = supervisor->control;
  struct post *post = post_of(control, worker);
  post->pid = 0;
  post->started_at = 0;
  set_add(&control->absent, worker);
  set_remove(&control->asleep, worker);
  shs_heap_sweep();
  fail_running_job(supervisor, worker, ending);
  if (control->order != ORDER_NONE)
    return;
  /* The caller may have counted on it for a job that is still queued. */
  if (shs_cursor_peek(&supervisor->common) != NULL)
    wake_sleepers(control);
  rouse_caller(control);
  replace_worker(supervisor, worker, ending);
}

static bool reap_one(struct supervisor *supervisor) {
  int ending = 0;
  int32_t pid = shs_os_watch_reap(false, &ending);
  for (uint32_t worker = 1; pid != 0 && worker <= supervisor->control->workers; worker++) {
    if (post_of(supervisor->control, worker)->pid == pid) {
      bury(supervisor, worker, ending);
      break;
    }
  }
  return pid != 0;
}

/* Tells one job why the last start failed, and tries again for the next. */
static void fill_vacancy(struct supervisor *supervisor, uint32_t worker) {
  struct vacancy *vacancy = &supervisor->vacancies[worker - 1];
  while (set_has(&supervisor->control->vacant, worker)) {
    struct cursor *cursor = shs_cursor_peek(&vacancy->own) ? &vacancy->own : &supervisor->common;
    struct cell *cell = shs_cursor_peek(cursor);
    if (cursor->is_stuck || vacancy->own.is_stuck)
      shs_os_leave(1);
    if (cell == NULL)
      return;
    if (vacancy->failure[0] == '\0') {
      start_worker(supervisor, worker);
    } else if (shs_cursor_claim(cursor, cell, worker)) {
      fail_cell(cell, worker, SHS_JOB_DIED, vacancy->failure);
      vacancy->failure[0] = '\0';
      rouse_caller(supervisor->control);
    }
  }
}

/* Kills the worker if its job is overdue or doomed. Returns when to look again. */
static int64_t police(const struct supervisor *supervisor, uint32_t worker, int64_t now) {
  struct post *post = post_of(supervisor->control, worker);
  struct shs_memory *segment = NULL;
  struct cell *cell = post->pid != 0 ? open_running_cell(supervisor, worker, &segment) : NULL;
  /* Read after the cell was found, this is never the time of an earlier job. */
  int64_t started_at = post->started_at, due = SHS_FOREVER;
  if (started_at != 0)
    due = (started_at > supervisor->continued_at ? started_at : supervisor->continued_at) +
          supervisor->control->job_timeout;
  if (cell != NULL) {
    uint32_t running = cell_word(CELL_RUNNING, worker);
    if (due <= now)
      atomic_compare_exchange_strong(&cell->word, &running, cell_word(CELL_OVERDUE, worker));
    SHS_STEP("pool.job_policed");
    enum cell_state state = cell_state(cell->word);
    if (state == CELL_OVERDUE || state == CELL_DOOMED)
      shs_os_watch_kill(post->pid);
    shs_memory_release(segment);
  }
  return due > now ? due : now + supervisor->control->job_timeout;
}

/* Queues are read before clocks, since a worker starts its clock before it claims. */
static bool is_idle(struct supervisor *supervisor) {
  struct control *control = supervisor->control;
  if (shs_cursor_peek(&supervisor->common) != NULL || supervisor->common.is_stuck)
    return false;
  for (uint32_t worker = 1; worker <= control->workers; worker++) {
    struct cursor *own = &supervisor->vacancies[worker - 1].own;
    if (shs_cursor_peek(own) != NULL || own->is_stuck || post_of(control, worker)->started_at != 0)
      return false;
  }
  return true;
}

static int64_t police_all(struct supervisor *supervisor) {
  struct control *control = supervisor->control;
  /* A job that starts from now on cannot be overdue before this. */
  int64_t now = shs_os_now(), next = now + control->job_timeout;
  for (uint32_t worker = 1; worker <= control->workers; worker++) {
    int64_t due = police(supervisor, worker, now);
    next = due < next ? due : next;
  }
  if (control->job_timeout == 0)
    return SHS_FOREVER;
  control->supervisor_dozes = true;
  if (is_idle(supervisor))
    return SHS_FOREVER;
  control->supervisor_dozes = false;
  return next;
}

/* False once the caller has ended or closed its socket. */
static bool await_news(struct supervisor *supervisor, int64_t deadline) {
  int socket = supervisor->control->socket, status;
  unsigned news = shs_os_watch_wait(&supervisor->watch, socket, deadline);
  if (news & SHS_NEWS_CONTINUED)
    supervisor->continued_at = shs_os_now();
  struct shs_os_parcel poke = {0};
  while ((status = shs_os_parcel_receive(socket, &poke, 0)) == 0)
    shs_os_parcel_close(&poke);
  return !(news & SHS_NEWS_PARENT_ENDED) && status != -EPIPE;
}

/* Returns whether any worker is left. */
static bool kill_workers(struct control *control, bool spares_working) {
  bool any = false;
  for (uint32_t worker = 1; worker <= control->workers; worker++) {
    const struct post *post = post_of(control, worker);
    any |= post->pid != 0;
    if (post->pid != 0 && !(spares_working && post->phase == PHASE_WORKING))
      shs_os_watch_kill(post->pid);
  }
  return any;
}

static void end_workers(struct supervisor *supervisor) {
  struct control *control = supervisor->control;
  int64_t deadline = shs_os_now() + CLOSING_TIME;
  wake_sleepers(control);
  while (control->order == ORDER_CLOSE && kill_workers(control, true) && shs_os_now() < deadline &&
         await_news(supervisor, deadline))
    while (reap_one(supervisor)) {
    }
  kill_workers(control, false);
  for (int ending; shs_os_watch_reap(true, &ending) != 0;) {
  }
}

static void look_after_workers(struct supervisor *supervisor) {
  struct control *control = supervisor->control;
  for (uint32_t worker = 1; worker <= control->workers && control->order == ORDER_NONE; worker++)
    start_worker(supervisor, worker);
  while (control->order == ORDER_NONE) {
    for (uint32_t worker = 1; worker <= control->workers; worker++)
      fill_vacancy(supervisor, worker);
    if (!await_news(supervisor, police_all(supervisor)))
      control->order = ORDER_KILL;
    /* With a bound, so that workers which keep ending do not put off the time limit. */
    for (uint32_t i = 0; i < control->workers && reap_one(supervisor); i++) {
    }
  }
}

static int settle_in(struct supervisor *supervisor) {
  struct control *control = supervisor->control;
  supervisor->vacancies = shs_os_alloc_zeroed(control->workers, sizeof *supervisor->vacancies);
  if (supervisor->vacancies == NULL)
    return -ENOMEM;
  for (uint32_t worker = 1; worker <= control->workers; worker++)
    supervisor->vacancies[worker - 1].own =
        (struct cursor){.control = supervisor->block, .queue = worker};
  int status = shs_os_drop_pipes_and_sockets(control->kept_fds, control->kept_count);
  return status < 0 ? status : shs_os_watch_open(&supervisor->watch, control->caller_pid);
}

void shs_pool_supervise(struct shs_memory *control, shs_worker_main *run, void *context) {
  struct supervisor supervisor = {.block = control,
                                  .control = control_in(control),
                                  .run = run,
                                  .context = context,
                                  .common = {.control = control}};
  shs_os_set_title("shstore-pool");
  shs_os_robust_lock(&supervisor.control->life, SHS_FOREVER);
  SHS_STEP("pool.supervisor_locked");
  supervisor.control->is_supervised = true;
  supervisor.control->start_failure = settle_in(&supervisor);
  if (supervisor.control->start_failure == 0) {
    look_after_workers(&supervisor);
    end_workers(&supervisor);
  }
  shs_os_leave(0);
}
