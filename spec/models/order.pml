/* The order in which a worker takes jobs: peek in csrc/ipc/pool/worker.c and shs_cursor_peek in
 * cells.c. pool.pml takes a look through the queues for one step; here each queue is read in a step
 * of its own, while the caller goes on queueing. There are two priorities and one worker, and
 * nothing is killed, since looking writes nothing that is shared.
 *
 * When the worker takes a job, no job that was queued before it is waiting at the same priority or
 * a higher one. Each BUG_ macro plants one mistake, which the check must find. */

#define JOBS 3
#define NONE JOBS
#define OWN 0
#define COMMON 1

bool is_queued[JOBS + 1], owner[JOBS + 1], level[JOBS + 1];

#define is_in(j, o, p) (is_queued[j] && owner[j] == (o) && level[j] == (p))
#define oldest(o, p) (is_in(0, o, p) -> 0 : (is_in(1, o, p) -> 1 : (is_in(2, o, p) -> 2 : NONE)))
#define goes_first(a, b) \
  ((b) == NONE || ((a) != NONE && (level[a] != level[b] -> level[a] > level[b] : (a) < (b))))

inline cursor_peek(o, best) {
#ifdef BUG_HIGH_READ_FIRST
  best = oldest(o, 1);
  best = (best != NONE -> best : oldest(o, 0))
#else
  best = oldest(o, 0);
  best = (oldest(o, 1) != NONE -> oldest(o, 1) : best)
#endif
}

active proctype worker() {
  byte own, common, earlier, job, j;
  do
  :: cursor_peek(COMMON, common);
     do
     :: cursor_peek(OWN, own);
        if
        :: goes_first(common, own) -> job = common; break
        :: else ->
           earlier = common;
#ifndef BUG_COMMON_READ_ONCE
           cursor_peek(COMMON, common);
#endif
           if :: common == earlier -> job = own; break :: else fi
        fi
     od;
     atomic {
       for (j : 0 .. JOBS - 1) {
         assert(job == NONE || j >= job || !is_queued[j] || level[j] < level[job])
       }
       is_queued[job] = false
     }
  od
}

active proctype caller() {
  byte next;
  do
  :: atomic {
       next < JOBS ->
       if :: owner[next] = OWN :: owner[next] = COMMON fi;
       if :: level[next] = 0 :: level[next] = 1 fi;
       is_queued[next] = true;
       next++
     }
  :: next == JOBS -> break
  od
}
