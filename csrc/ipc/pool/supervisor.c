/* The process between the caller and its workers. It has one thread and runs none of the host's
 * code, so every worker that it starts begins from the same state.
 *
 * It never waits long for a lock of the heap's, since a stopped process may have one. What needs
 * such a lock is put off, so that killing and time limits go on meanwhile. */
#include <stdio.h>

#include "core/base/error.h"
#include "core/heap.h"
#include "ipc/pool/running.h"
#include "os/notifier.h"
#include "os/probe.h"
#include "os/process.h"
#include "os/supervisor.h"

/* How long idle workers get to write out their files when the pool closes. */
#define CLOSING_TIME (5 * SHS_SECOND)
/* A worker that is killed before its init is replaced at once, this many times in a row. */
#define EARLY_KILLS_FORGIVEN 3
#define LOCK_TIMEOUT (2 * SHS_MILLISECOND)
/* How soon work that could not get a lock is tried again. */
#define RETRY_INTERVAL (10 * SHS_MILLISECOND)

struct vacancy {
  struct cursor own;
  uint32_t early_kills;
  bool was_started;
  bool is_due; /* a worker is to be started, whether or not a job is waiting */
  /* Job numbers, or 0: the last one that was killed for its time limit, and one that died with
   * holds which could not be dropped yet. */
  uint64_t overdue, undropped;
};

struct supervisor {
  struct shs_memory *block;
  struct control *control;
  shs_worker_main *run;
  void *context;
  struct cursor common;
  struct vacancy *vacancies;
  int64_t continued_at;
  bool needs_sweep, has_put_off;
};

/* This ignores the flags that say whether the caller needs waking, since a worker may have died
 * between clearing one and acting on it. */
static void always_wake_caller(struct control *control) {
  shs_os_notifier_set(shs_pool_notifier);
  control->notifier_was_set = true;
  control->caller_sleeps = false;
  shs_os_wake(&control->caller_sleeps, 1);
}

static void describe_failed_start(struct worker_info *info, const char *why) {
  (void)snprintf(info->failure, sizeof info->failure, "could not be started: %.217s", why);
}

/* In a worker. */
static struct worker_info *own_info;

void shs_pool_fail_start(const char *why) {
  if (own_info->phase == PHASE_STARTING)
    describe_failed_start(own_info, why);
  shs_os_leave(1);
}

_Noreturn static void become_worker(struct shs_memory *control, uint32_t worker,
                                    shs_worker_main *run, void *context) {
  own_info = info_of(control_in(control), worker);
  shs_heap_set_lock_timeout(SHS_FOREVER);
  shs_pool_work(control, worker, run, context);
}

void shs_pool_enlist(struct shs_memory *control, shs_worker_main *run, void *context) {
  for (uint32_t worker = 1; worker <= control_in(control)->workers; worker++) {
    if (info_of(control_in(control), worker)->pid == shs_os_pid()) {
      shs_os_worker_begin();
      become_worker(control, worker, run, context);
    }
  }
}

/* A forked worker needs a seat on the heap beforehand. Any other takes one for itself. */
static int reserve_for_worker(void) {
  return shs_os_can_fork() ? shs_heap_expect_fork() : 0;
}

/* `status` is that of reserve_for_worker. */
static void launch_worker(const struct supervisor *supervisor, uint32_t worker, int status) {
  struct worker_info *info = info_of(supervisor->control, worker);
  if (status == 0 && (status = shs_os_worker_start(&info->pid)) < 0)
    shs_error_set_system(status, shs_os_can_fork() ? "cannot fork (see ulimit -u)"
                                                   : "cannot start a process");
  if (status == SHS_IN_WORKER)
    become_worker(supervisor->block, worker, supervisor->run, supervisor->context);
  SHS_STEP("pool.worker_forked");
  if (status < 0) {
    shs_heap_cancel_fork();
    describe_failed_start(info, shs_error_message());
    set_add(&supervisor->control->vacant, worker);
  }
}

/* If this needs a lock that it cannot get, the vacancy stays due and is tried again later. */
static void start_worker(struct supervisor *supervisor, uint32_t worker) {
  struct worker_info *info = info_of(supervisor->control, worker);
  struct vacancy *vacancy = &supervisor->vacancies[worker - 1];
  if (vacancy->undropped != 0 &&
      shs_heap_drop_queued(supervisor->block, (uint32_t)vacancy->undropped) != -EAGAIN)
    vacancy->undropped = 0;
  int status = vacancy->undropped != 0 ? -EAGAIN : reserve_for_worker();
  set_remove(&supervisor->control->vacant, worker);
  vacancy->is_due = status == -EAGAIN;
  if (vacancy->is_due) {
    shs_heap_cancel_fork();
    supervisor->has_put_off = true;
    return;
  }
  info->phase = PHASE_STARTING;
  info->failure[0] = '\0';
  info->restarts += vacancy->was_started;
  vacancy->was_started = true;
  launch_worker(supervisor, worker, status);
}

/* A worker that never got to work is replaced only when a job comes, so that an init which always
 * fails costs one process for each job and not a loop of them. */
static void replace_worker(struct supervisor *supervisor, uint32_t worker,
                           const struct shs_os_ending *ending) {
  struct vacancy *vacancy = &supervisor->vacancies[worker - 1];
  struct worker_info *info = info_of(supervisor->control, worker);
  enum worker_phase phase = info->phase;
  vacancy->early_kills = phase == PHASE_STARTING ? vacancy->early_kills + 1 : 0;
  if (phase == PHASE_WORKING || (phase == PHASE_STARTING && ending->was_killed &&
                                 vacancy->early_kills <= EARLY_KILLS_FORGIVEN)) {
    vacancy->is_due = true;
    return;
  }
  if ((phase == PHASE_STARTING && info->failure[0] == '\0') || phase == PHASE_IN_INIT)
    (void)snprintf(info->failure, sizeof info->failure, "died %s: %s",
                   phase == PHASE_IN_INIT ? "in init" : "while starting", ending->text);
  set_add(&supervisor->control->vacant, worker);
}

static void wake_sleepers(struct control *control) {
  for (uint32_t worker = 1; worker <= control->workers; worker++)
    if (set_has(&control->asleep, worker))
      shs_pool_wake_worker(control, worker);
}

static void sweep(struct supervisor *supervisor) {
  supervisor->needs_sweep = !shs_heap_sweep();
  supervisor->has_put_off |= supervisor->needs_sweep;
}

static void handle_death(struct supervisor *supervisor, uint32_t worker,
                         const struct shs_os_ending *ending) {
  struct control *control = supervisor->control;
  struct worker_info *info = info_of(control, worker);
  info->pid = 0;
  info->started_at = 0;
  control->restarts += control->order == ORDER_NONE;
  set_add(&control->absent, worker);
  set_remove(&control->asleep, worker);
  sweep(supervisor);
  struct vacancy *vacancy = &supervisor->vacancies[worker - 1];
  char why[SHS_POOL_INLINE_BYTES];
  (void)snprintf(why, sizeof why, "died: %s", ending->text);
  vacancy->undropped = shs_running_fail(supervisor->block, worker, vacancy->overdue, why);
  info->time_limit = 0;
  if (control->order != ORDER_NONE)
    return;
  /* The caller may have woken only the dead worker for a job that is still queued. */
  if (shs_cursor_peek(&supervisor->common) != NULL || supervisor->common.is_stuck)
    wake_sleepers(control);
  always_wake_caller(control);
  replace_worker(supervisor, worker, ending);
}

static bool reap_one(struct supervisor *supervisor) {
  struct shs_os_ending ending;
  int32_t pid = shs_os_worker_reap(&ending);
  for (uint32_t worker = 1; pid != 0 && worker <= supervisor->control->workers; worker++) {
    if (info_of(supervisor->control, worker)->pid == pid) {
      handle_death(supervisor, worker, &ending);
      break;
    }
  }
  return pid != 0;
}

/* A queue that the supervisor cannot map may have a job, so a worker is started to look. If that
 * fails too, the supervisor ends. The job then fails, instead of staying pending for ever. */
static void start_unasked(struct supervisor *supervisor, uint32_t worker) {
  start_worker(supervisor, worker);
  if (set_has(&supervisor->control->vacant, worker))
    shs_os_leave(1);
}

/* After a failed start, the first waiting job fails with the reason. The next job causes another
 * attempt. */
static void fill_vacancy(struct supervisor *supervisor, uint32_t worker) {
  struct vacancy *vacancy = &supervisor->vacancies[worker - 1];
  char *failure = info_of(supervisor->control, worker)->failure;
  if (vacancy->is_due)
    start_worker(supervisor, worker);
  while (set_has(&supervisor->control->vacant, worker)) {
    struct cursor *cursor = shs_cursor_peek(&vacancy->own) ? &vacancy->own : &supervisor->common;
    struct cell *cell = shs_cursor_peek(cursor);
    if (cursor->is_stuck || vacancy->own.is_stuck) {
      start_unasked(supervisor, worker);
    } else if (cell == NULL) {
      return;
    } else if (failure[0] == '\0') {
      start_worker(supervisor, worker);
    } else if (shs_cursor_claim(cursor, cell, worker)) {
      shs_cell_fail(cell, worker, SHS_JOB_DIED, failure);
      failure[0] = '\0';
      always_wake_caller(supervisor->control);
    }
  }
}

/* Queues are read before clocks, since a worker starts its clock before it claims. */
static bool is_idle(struct supervisor *supervisor) {
  struct control *control = supervisor->control;
  if (shs_cursor_peek(&supervisor->common) != NULL || supervisor->common.is_stuck)
    return false;
  for (uint32_t worker = 1; worker <= control->workers; worker++) {
    struct cursor *own = &supervisor->vacancies[worker - 1].own;
    if (shs_cursor_peek(own) != NULL || own->is_stuck || info_of(control, worker)->started_at != 0)
      return false;
  }
  return true;
}

static int64_t enforce_time_limits(struct supervisor *supervisor) {
  struct control *control = supervisor->control;
  int64_t least = least_time_limit(control);
  /* A job that starts from now on cannot be overdue before this. */
  int64_t next = shs_os_now() + least;
  for (uint32_t worker = 1; worker <= control->workers; worker++) {
    int64_t due = shs_running_enforce(supervisor->block, worker, supervisor->continued_at,
                                      &supervisor->vacancies[worker - 1].overdue);
    next = due < next ? due : next;
  }
  if (least == 0)
    return SHS_FOREVER;
  control->supervisor_sleeps = true;
  if (is_idle(supervisor))
    return SHS_FOREVER;
  control->supervisor_sleeps = false;
  return next;
}

/* False once the caller has ended or closed its link. */
static bool await_news(struct supervisor *supervisor, int64_t deadline) {
  unsigned news = shs_os_supervisor_wait(deadline);
  if (news & SHS_NEWS_CONTINUED)
    supervisor->continued_at = shs_os_now();
  return !(news & SHS_NEWS_PARENT_GONE);
}

/* Returns whether any worker is left. */
static bool kill_workers(struct control *control, bool spares_working) {
  bool any = false;
  for (uint32_t worker = 1; worker <= control->workers; worker++) {
    const struct worker_info *info = info_of(control, worker);
    any |= info->pid != 0;
    if (info->pid != 0 && !(spares_working && info->phase == PHASE_WORKING))
      shs_os_worker_kill(info->pid);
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
  shs_os_worker_reap_all();
}

/* Sweeps, starts workers and enforces time limits. Returns when that is next needed. */
static int64_t make_rounds(struct supervisor *supervisor) {
  struct control *control = supervisor->control;
  supervisor->has_put_off = false;
  if (supervisor->needs_sweep)
    sweep(supervisor);
  for (uint32_t worker = 1; worker <= control->workers && control->order == ORDER_NONE; worker++)
    fill_vacancy(supervisor, worker);
  int64_t due = enforce_time_limits(supervisor), retry = shs_os_now() + RETRY_INTERVAL;
  return supervisor->has_put_off && retry < due ? retry : due;
}

static void look_after_workers(struct supervisor *supervisor) {
  struct control *control = supervisor->control;
  while (control->order == ORDER_NONE) {
    if (!await_news(supervisor, make_rounds(supervisor)))
      control->order = ORDER_KILL;
    /* With a bound, so that workers which keep ending do not put off the time limit. */
    for (uint32_t i = 0; i < control->workers && reap_one(supervisor); i++) {
    }
  }
}

static int prepare(struct supervisor *supervisor, struct shs_os_handle link) {
  struct control *control = supervisor->control;
  supervisor->vacancies = shs_os_alloc_zeroed(control->workers, sizeof *supervisor->vacancies);
  if (supervisor->vacancies == NULL)
    return -ENOMEM;
  for (uint32_t worker = 1; worker <= control->workers; worker++)
    supervisor->vacancies[worker - 1] =
        (struct vacancy){.own = {.control = supervisor->block, .worker = worker}, .is_due = true};
  if (shs_os_can_fork())
    shs_heap_lend();
  shs_heap_set_lock_timeout(LOCK_TIMEOUT);
  return shs_os_supervisor_begin(&(struct shs_os_supervision){.parent = control->caller_pid,
                                                              .link = link,
                                                              .most_workers = control->workers,
                                                              .kept = control->kept_fds,
                                                              .kept_count = control->kept_count});
}

void shs_pool_supervise(struct shs_memory *control, struct shs_os_handle link, shs_worker_main *run,
                        void *context) {
  struct supervisor supervisor = {.block = control,
                                  .control = control_in(control),
                                  .run = run,
                                  .context = context,
                                  .common = {.control = control}};
  shs_os_set_title("shstore-pool");
  shs_os_robust_lock(&supervisor.control->life, SHS_FOREVER);
  SHS_STEP("pool.supervisor_locked");
  supervisor.control->is_supervised = true;
  shs_os_wake(&supervisor.control->is_supervised, 1);
  supervisor.control->start_failure = prepare(&supervisor, link);
  if (supervisor.control->start_failure == 0) {
    look_after_workers(&supervisor);
    end_workers(&supervisor);
  }
  shs_os_leave(0);
}
