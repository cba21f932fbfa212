/* The job queues of csrc/ipc/pool: claiming, sleeping, waking, cancelling and handling deaths, with two
 * workers that may be killed between any two steps. A step is one access to shared memory or one
 * system call. Looking through the queues is one step too, as cells only move forward. Segments,
 * time limits, failed inits and the supervisor's own death are left out.
 *
 * A job may run for ever, and nobody's wait times out. When nothing can move,
 *   no job is queued while a worker that could take it sleeps,
 *   every sleeper is known to be one,
 *   every job that is not queued or really running has been collected,
 * and at all times a job runs at most once, and dies only with the worker that claimed it.
 *
 * The caller sleeps on its flag, or with NOTIFIER on its descriptor. Each BUG_ macro plants one
 * mistake, which the check must find. */

#ifndef DEATHS
#define DEATHS 1
#endif
#ifndef JOBS
#define JOBS 2
#endif
#define NONE 3 /* and the most jobs */
#define COMMON 2
#define bit_of(w) (1 << (w))
#define lowest(set) ((set) & 1 -> 0 : 1)

mtype = { QUEUED, DROPPED, RUNNING, CANCELLED, FINISHED, COLLECTED };
mtype cell[NONE + 1];
byte queue[NONE], claimer[NONE + 1];
bool has_run[JOBS];
hidden byte j;

/* The control block. `rung` is false from a worker's reading its wake_count until that changes. Values
 * that nobody will read again are reset, so that they do not tell states apart. */
byte asleep, absent, noted[2] = NONE;
bool rung[2] = true, caller_sleeps, notifier_armed = true, notifier_was_set;

/* The kernel: who lies in a futex, the descriptors, and the workers' lives. */
bool lying[2], caller_lying, notifier, poked, killed[2], dead[2], in_job[2];
byte deaths;

/* The oldest job of which `test` is true, or NONE. */
#define oldest(test) (test(0) -> 0 : (test(1) -> 1 : (test(2) -> 2 : NONE)))
#define is_common(j) (cell[j] == QUEUED && queue[j] == COMMON)
#define is_own(j) (cell[j] == QUEUED && queue[j] == _pid)
#define is_for_me(j) (is_common(j) || is_own(j))
#define is_finished(j) (cell[j] == FINISHED)

inline finish(j) {
  cell[j] = FINISHED;
  claimer[j] = 0
}

inline notify_worker(w) {
  rung[w] = true;
  lying[w] = false
}

inline wake_worker(w) {
  asleep = asleep & ~bit_of(w);
  notify_worker(w)
}

/* worker.c */

inline sleep_once() {
  atomic { oldest(is_for_me) == NONE -> rung[_pid] = false; has_slept = false };
  asleep = asleep | bit_of(_pid);
#ifndef BUG_NO_SECOND_LOOK
  if
  :: oldest(is_for_me) != NONE
  :: else ->
#endif
     atomic { lying[_pid] = !rung[_pid]; !lying[_pid] }
#ifndef BUG_NO_SECOND_LOOK
  fi
#endif
  ;
  atomic { asleep = asleep & ~bit_of(_pid); rung[_pid] = true; has_slept = true }
}

inline pass_wake_up_on() {
  if
#ifndef BUG_WAKE_UP_KEPT
  :: atomic { has_slept && asleep != 0 -> has_slept = false };
     if
#ifdef BUG_WORKER_UNLISTS_SLEEPER
     :: oldest(is_common) != NONE -> wake_worker(1 - _pid)
#else
     :: oldest(is_common) != NONE -> notify_worker(1 - _pid)
#endif
     :: else
     fi
  :: atomic { !has_slept || asleep == 0 -> has_slept = false }
#else
  :: has_slept = false
#endif
  fi
}

inline wake_caller() {
#ifdef NOTIFIER
  if :: atomic { notifier_armed -> notifier_armed = false }; notifier = true; notifier_was_set = true :: else fi
#else
  if :: atomic { caller_sleeps -> caller_sleeps = false }; caller_lying = false :: else fi
#endif
}

/* A worker whose job was cancelled ends by itself, which is the same as being killed. */
inline run_job() {
  atomic {
    noted[_pid] = job;
    assert(!has_run[job]);
    has_run[job] = true;
    if
    :: in_job[_pid] = true; job = NONE; false
    :: cell[job] == RUNNING -> finish(job); job = NONE; noted[_pid] = NONE
    :: cell[job] != RUNNING -> killed[_pid] = true
    fi
  };
  wake_caller()
}

inline claim_and_run() {
  atomic {
    oldest(is_for_me) != NONE ->
    job = oldest(is_for_me);
#ifndef BUG_CLAIM_BEFORE_NOTE
    noted[_pid] = job
#endif
  };
  if
#ifdef BUG_CLAIM_WITHOUT_SWAP
  :: cell[job] == QUEUED -> atomic { cell[job] = RUNNING; claimer[job] = _pid };
#else
  :: atomic { cell[job] == QUEUED -> cell[job] = RUNNING; claimer[job] = _pid };
#endif
     pass_wake_up_on();
     run_job()
  :: atomic { cell[job] != QUEUED -> job = NONE; noted[_pid] = NONE }
  fi
}

active [2] proctype worker() {
  byte job = NONE;
  bool has_slept;
  do
  :: {
       do
       :: claim_and_run()
       :: sleep_once()
       od
     } unless {
       atomic {
         killed[_pid] ->
         dead[_pid] = true;
         lying[_pid] = false; rung[_pid] = true; in_job[_pid] = false; job = NONE; has_slept = false
       }
     };
     atomic { !dead[_pid] -> absent = absent & ~bit_of(_pid) }
  od
}

/* supervisor.c */

#define is_running(w) \
  (claimer[noted[w]] == (w) && (cell[noted[w]] == RUNNING || cell[noted[w]] == CANCELLED))

inline handle_death(w) {
  absent = absent | bit_of(w);
  asleep = asleep & ~bit_of(w);
  atomic { if :: is_running(w) -> finish(noted[w]) :: else fi; noted[w] = NONE };
#ifndef BUG_SLEEPERS_LEFT_AFTER_DEATH
  if
  :: oldest(is_common) != NONE -> if :: asleep & bit_of(1 - w) -> wake_worker(1 - w) :: else fi
  :: else
  fi;
#endif
#ifndef BUG_CALLER_LEFT_AFTER_DEATH
#ifdef NOTIFIER
  notifier = true;
  notifier_was_set = true;
#else
  caller_sleeps = false;
  caller_lying = false;
#endif
#endif
  atomic { dead[w] = false; killed[w] = false }
}

inline police(w) {
  if :: is_running(w) && cell[noted[w]] == CANCELLED -> killed[w] = true :: else fi
}

active proctype supervisor() {
  do
  :: dead[0] -> handle_death(0)
  :: dead[1] -> handle_death(1)
  :: atomic { poked -> poked = false }; police(0); police(1)
  od
}

/* queues.c and results.c */

#define size_of(set) (((set) + 1) / 2)

inline wake_for_common_queue() {
  sleepers = asleep;
  if
  :: atomic {
       sleepers != 0 && outstanding > 2 - size_of(sleepers | absent) -> sleepers = lowest(sleepers)
     };
     wake_worker(sleepers)
  :: else
  fi;
  sleepers = 0
}

inline submit() {
  atomic {
    submitted < JOBS ->
    if :: queue[submitted] = COMMON :: queue[submitted] = 0 fi;
    cell[submitted] = QUEUED;
    outstanding++;
    in_common = in_common + (queue[submitted] == COMMON);
    submitted++
  };
  if
  :: queue[submitted - 1] == 0 && (asleep & 1) -> wake_worker(0)
  :: else -> if :: in_common > 0 -> wake_for_common_queue() :: else fi
  fi
}

inline end_job(state) {
  outstanding--;
  in_common = in_common - (queue[job] == COMMON);
  queue[job] = 0;
  cell[job] = state
}

inline collect() {
  atomic {
    do
    :: oldest(is_finished) != NONE -> job = oldest(is_finished); end_job(COLLECTED)
    :: else -> job = 0; break
    od
  }
}

inline cancel_first() {
  if
  :: atomic { cell[0] == QUEUED -> end_job(DROPPED) }
  :: atomic { cell[0] == RUNNING -> cell[0] = CANCELLED }; poked = true
  fi
}

inline await_result() {
#ifdef NOTIFIER
  notifier;
  atomic { was_set = notifier_was_set; notifier_was_set = false };
  if
  :: !was_set && notifier_armed
  :: else ->
     atomic { was_set = was_set || notifier; notifier = false };
#ifdef BUG_NOTIFIER_ARMED_LATE
     collect();
#endif
     atomic { notifier_armed = notifier_armed || was_set; was_set = false }
  fi;
#else
  caller_sleeps = true;
  if
  :: oldest(is_finished) != NONE
  :: else -> atomic { caller_lying = caller_sleeps; !caller_lying }
  fi;
  caller_sleeps = false;
#endif
#ifndef BUG_NOTIFIER_ARMED_LATE
  collect()
#endif
}

active proctype caller() {
  byte submitted, outstanding, in_common, sleepers, job;
  bool was_set;
  do
  :: submit()
  :: atomic { submitted < JOBS && oldest(is_finished) != NONE -> collect() }
#ifdef CANCEL
  :: cancel_first()
#endif
  :: submitted == JOBS -> break
  od;
  do
  :: outstanding > 0 -> await_result()
  :: outstanding == 0 -> break
  od
}

#define is_busy(w) (in_job[w] && claimer[noted[w]] == (w) && cell[noted[w]] == RUNNING)

active proctype killer() {
  do
  :: atomic { deaths < DEATHS -> deaths++; if :: killed[0] = true :: killed[1] = true fi }
  :: break
  od;
  timeout;
  d_step {
    assert(asleep == lying[0] + 2 * lying[1]);
    for (j : 0 .. JOBS - 1) {
      if
      :: cell[j] == QUEUED -> assert(is_busy(0) && (queue[j] == 0 || is_busy(1)))
      :: cell[j] == RUNNING -> assert(is_busy(claimer[j]) && noted[claimer[j]] == j)
      :: else -> assert(cell[j] == COLLECTED || cell[j] == DROPPED)
      fi
    }
  }
}
