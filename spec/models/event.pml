/* The sleeping and waking of csrc/ipc/event.c, as a channel uses it: senders advance the count,
 * receivers wait until it is ahead of what was taken, and anyone may be killed between any two
 * steps. A system call is one step, and so is a loop that ends in a compare-and-swap.
 *
 * When nothing can move, no message may be queued while a live receiver waits. Until someone dies,
 * that must hold even if no nap ever times out: the timer covers deaths, not mistakes.
 *
 * Each BUG_ macro plants one mistake, which the check must find. */

#ifndef DEATHS
#define DEATHS 1
#endif

/* The futex word. */
byte count;
bool nappers, sleepers, coming;
#define word (count * 8 + coming * 4 + sleepers * 2 + nappers)

/* Processes 0 and 1 receive a message each, and 2 and 3 send one each. */
byte taken, deaths;
bool killed[4], waiting[2] = true;
/* The kernel's queue. A killed process stays in it for a while, and can swallow a wake-up. */
bool lying[2];

inline wake_all() {
  lying[0] = false;
  lying[1] = false
}

inline advance() {
#ifdef BUG_ADVANCE_OVER_SLEEPERS
  count++;
  atomic { sleepers = false; wake_all() }
#else
  do
  :: atomic { !sleepers -> count++; break }
  :: sleepers -> atomic { sleepers = false; wake_all() }
  od
#endif
}

inline wake_one() {
  if
  :: atomic { nappers && !coming -> coming = true };
     if
     :: atomic { lying[0] -> lying[0] = false }
     :: atomic { lying[1] -> lying[1] = false }
#ifdef BUG_CLEAR_WITHOUT_WAKING
     :: else -> atomic { nappers = false; coming = false }
#else
     :: else -> atomic { nappers = false; coming = false; wake_all() }
#endif
     fi
  :: else
  fi
}

#ifdef BUG_ENDLESS_NAP
#define nap_ends timer
#else
#define nap_ends (timer || deaths > 0)
#endif

active [2] proctype receiver() {
  byte seen;
  bool idle, timer;
  {
    do
    :: seen = taken;
       if
       :: count != seen ->
          atomic { seen = 0; if :: taken < count -> taken++; break :: else fi }
       :: else ->
          if :: atomic { !idle && nappers -> coming = true } :: true fi; /* it may spin */
          if
          :: atomic { count != seen -> seen = 0; idle = false }
          :: atomic {
               count == seen ->
               if :: idle -> sleepers = true :: else -> nappers = true fi;
               coming = false;
               seen = word
             };
             atomic {
               lying[_pid] = seen == word;
               seen = 0;
               if :: lying[_pid] && !idle -> timer = true :: true fi
             };
             if
             :: atomic { !lying[_pid] -> idle = false; timer = false }
             :: atomic {
                  lying[_pid] && !idle && nap_ends ->
                  lying[_pid] = false; idle = true; timer = false
                }
             fi
          fi;
          coming = false
       fi
    od;
    waiting[_pid] = false;
#ifndef BUG_WORK_LEFT_BEHIND
    if :: taken < count -> wake_one() :: else fi
#endif
  } unless { killed[_pid] };
  atomic { waiting[_pid] = false; lying[_pid] = false; seen = 0; idle = false; timer = false }
}

active [2] proctype sender() {
  {
    advance();
    wake_one()
  } unless { killed[_pid] }
}

active proctype killer() {
  do
  :: atomic {
       deaths < DEATHS ->
       deaths++;
       if :: killed[0] = true :: killed[1] = true :: killed[2] = true :: killed[3] = true fi
     }
  :: break
  od;
  timeout;
  assert(taken == count || !(waiting[0] || waiting[1]))
}
