/* The holder protocol of csrc/core/heap, for one block: its record's lock and count, its holds, the
 * seats, the undo log and the sweep. Any process, a sweeper too, may be killed between any two
 * steps, and its beacon goes out later than its robust locks are released. A step is one access to
 * shared memory; a scan of what the scanner's lock keeps still is one step too. Caches, queues and
 * anchors are left out, and the free lists are just the block's being on them.
 *
 * A maker allocates the block, sends it in a message, lets go and allocates again. A peer opens the
 * message and lets go, twice. With FORK, the peer is the maker's child instead. A sweeper runs at
 * any time, and another when all have ended.
 *
 * The block is never freed or handed out while a live process or a standing message has it, a stale
 * reference never opens its next use, and in the end it is free with no hold left.
 *
 * Each BUG_ macro plants one mistake, which the check must find. */

#ifndef DEATHS
#define DEATHS 1
#endif
#define HOLDS 3
#define NOBODY 0
#define MAKER 1
#define PEER 2
#define SWEEPER 3
#define LAST_SWEEPER 4
#define me (_pid + 1)
#define bit_of(seat) (1 << (seat))

mtype = { WARM, OWNED, LIVE, PROCESS, DRAFT, MESSAGE, ORPHAN };

/* The record, the holds and the header. */
mtype state = WARM, kind[HOLDS], undo_state;
byte lock, count, owner, generation, holder[HOLDS];
bool doubtful;
byte allocator_lock, seat_lock;
#ifdef FORK
#define SEATED (bit_of(MAKER) + bit_of(SWEEPER) + bit_of(LAST_SWEEPER))
#else
#define SEATED (bit_of(MAKER) + bit_of(PEER) + bit_of(SWEEPER) + bit_of(LAST_SWEEPER))
#endif
byte taken = SEATED, lit = SEATED;

/* The maker's message, or the hold that it made for its child. */
bool is_sent, is_forked;
byte sent_hold;

/* What is really so. */
byte killed, ended, users, uses, deaths;
bool message_stands;

/* extents.c */

inline lock_allocator() {
  atomic {
    allocator_lock == NOBODY ->
    allocator_lock = me;
    if :: undo_state != 0 -> state = undo_state; undo_state = 0 :: else fi
  }
}

inline change_lists(new_state) {
  undo_state = state;
  atomic { owner = me; state = new_state };
  undo_state = 0
}

inline put_back() {
  lock_allocator();
  atomic { assert(state == OWNED && owner == me) };
  change_lists(WARM);
  allocator_lock = NOBODY
}

/* holds.c */

inline lock_record() {
  if
  :: atomic { lock == NOBODY -> lock = me }
#ifdef BUG_LOCK_TAKEN_FROM_THE_LIVING
  :: atomic { lock != NOBODY -> lock = me };
#else
  :: atomic { lock != NOBODY && !(lit & bit_of(lock)) -> lock = me };
#endif
#ifndef BUG_NO_RECOUNT
     doubtful = true
#endif
  fi;
  if
  :: atomic { doubtful -> count = (kind[0] != 0) + (kind[1] != 0) + (kind[2] != 0) };
     doubtful = false
  :: else
  fi
}

inline add_hold(new_kind, seat, index) {
  count++;
  atomic {
    index = (kind[0] == 0 -> 0 : (kind[1] == 0 -> 1 : 2));
    assert(kind[index] == 0);
    kind[index] = DRAFT;
    holder[index] = me
  };
  atomic { kind[index] = new_kind; holder[index] = seat }
}

inline remove_hold(index) {
  atomic { kind[index] = 0; holder[index] = NOBODY };
  count--
}

/* blocks.c */

inline settle() {
  if
  :: atomic { count == 0 && state == LIVE ->
       assert(users == 0 && !message_stands);
#ifndef BUG_GENERATION_KEPT
       generation = 1
#endif
     };
     atomic { owner = me; state = OWNED };
     lock = NOBODY;
     put_back()
  :: else -> lock = NOBODY
  fi
}

inline new_block() {
  lock_allocator();
  if
  :: state == WARM ->
     change_lists(OWNED);
     allocator_lock = NOBODY;
     lock_record();
     atomic { assert(state == OWNED && owner == me && users == 0); state = LIVE; uses++ };
     add_hold(PROCESS, me, hold);
     atomic { users = bit_of(me); lock = NOBODY }
  :: else -> allocator_lock = NOBODY
  fi
}

inline let_go() {
  if
  :: atomic { users & bit_of(me) -> users = users & ~bit_of(me) };
     lock_record();
     assert(kind[hold] == PROCESS && holder[hold] == me);
     remove_hold(hold);
     hold = 0;
     settle()
  :: else
  fi
}

/* seats.c */

inline sweep_record() {
  hold = state;
  if
  :: lock == NOBODY && hold != OWNED ->
#ifdef BUG_UNHELD_BLOCK_PASSED_OVER
     hold = 0
#else
     atomic { hold = (hold == LIVE && count == 0) };
     atomic { hold = hold || doubtful }
#endif
  :: else
  fi;
  if
  :: atomic { hold != 0 -> hold = 0 };
     lock_record();
     if
     :: state == OWNED && (dead & bit_of(owner)) -> owner = me; lock = NOBODY; put_back()
     :: else -> settle()
     fi
  :: else
  fi
}

inline sweep_hold() {
  atomic { seen_kind = kind[hold]; seen_holder = holder[hold] };
  if
  :: seen_kind == ORPHAN || (dead & bit_of(seen_holder)) ->
     lock_record();
     if
#ifdef BUG_HOLD_NOT_READ_AGAIN
     :: true ->
#else
     :: kind[hold] != seen_kind || holder[hold] != seen_holder -> lock = NOBODY
     :: else ->
#endif
        if
        :: seen_kind == MESSAGE -> atomic { kind[hold] = ORPHAN; holder[hold] = NOBODY }
        :: else
        fi;
        if
        :: kind[hold] == ORPHAN && me != LAST_SWEEPER /* the grace period goes on */
        :: atomic { true -> message_stands = message_stands && kind[hold] != ORPHAN };
           remove_hold(hold)
        fi;
        settle()
     fi
  :: else
  fi;
  atomic { seen_kind = 0; seen_holder = NOBODY; hold++ }
}

inline sweep() {
  atomic { seat_lock == NOBODY -> seat_lock = me };
  dead = taken & ~lit;
#ifdef BUG_SEATS_FREED_FIRST
  taken = taken & ~dead;
#endif
#ifndef BUG_SWEEP_BEFORE_UNDO
  lock_allocator();
  allocator_lock = NOBODY;
#endif
  /* The code skips a sweep that has no dead seat and no lapsed hold. */
  if :: dead != 0 -> sweep_record() :: else fi;
  do
  :: hold < HOLDS -> sweep_hold()
  :: else -> break
  od;
  taken = taken & ~dead;
  seat_lock = NOBODY
}

/* kind.c and fork.c */

inline send() {
  lock_record();
  add_hold(MESSAGE, me, sent_hold);
  lock = NOBODY;
  atomic { is_sent = true; message_stands = true }
}

inline open_message() {
  lock_record();
  if
  :: state == LIVE && generation == 0 ->
     if
     :: atomic { kind[sent_hold] != 0 && kind[sent_hold] != PROCESS ->
          hold = sent_hold;
          kind[hold] = PROCESS;
          holder[hold] = me;
          message_stands = false
        }
     :: else -> add_hold(PROCESS, me, hold)
     fi;
     atomic { assert(uses == 1); users = users | bit_of(me); lock = NOBODY }
  :: else -> atomic { assert(!message_stands); lock = NOBODY }
  fi
}

inline hold_for_child() {
  lock_record();
  add_hold(PROCESS, PEER, sent_hold);
  lock = NOBODY
}

inline fork() {
  atomic { seat_lock == NOBODY -> seat_lock = me };
#ifdef BUG_SEAT_TAKEN_BEFORE_LIT
  atomic { taken = taken | bit_of(PEER); seat_lock = NOBODY };
  lit = lit | bit_of(PEER);
#else
  lit = lit | bit_of(PEER);
  taken = taken | bit_of(PEER);
  seat_lock = NOBODY;
#endif
#ifndef BUG_CHILD_HOLDS_FOR_ITSELF
  hold_for_child();
#endif
  atomic { is_forked = true; users = users | bit_of(PEER) }
}

/* The kernel. Leaving in good order is the same as being killed. */

#define is_killed (killed & bit_of(me))

inline end_process() {
  atomic {
    users = users & ~bit_of(me);
    allocator_lock = (allocator_lock == me -> NOBODY : allocator_lock);
    seat_lock = (seat_lock == me -> NOBODY : seat_lock);
    hold = 0
  };
  atomic { lit = lit & ~bit_of(me); ended = ended | bit_of(me); killed = killed | bit_of(me) }
}

active proctype maker() {
  byte hold;
  {
    new_block();
#ifdef FORK
    fork();
    let_go()
#else
    send();
    let_go();
    /* The block's next use, which the message must not open. */
    new_block();
    let_go()
#endif
  } unless { is_killed };
  end_process()
}

active proctype peer() {
  byte hold;
#ifdef FORK
  /* Until the fork, the child's beacon is a descriptor of its parent's. */
  is_forked || (ended & bit_of(MAKER));
  {
#ifdef BUG_CHILD_HOLDS_FOR_ITSELF
    if :: is_forked -> hold_for_child() :: else fi;
#endif
    hold = sent_hold;
    let_go()
  } unless { is_killed };
#else
  {
    if :: is_sent -> open_message(); let_go(); open_message(); let_go() :: true fi
  } unless { is_killed };
#endif
  end_process()
}

active proctype sweeper() {
  byte hold, dead, seen_holder;
  mtype seen_kind;
  { sweep() } unless { is_killed };
  atomic { dead = 0; seen_holder = NOBODY; seen_kind = 0 };
  end_process()
}

active proctype last_sweeper() {
  byte hold, dead, seen_holder;
  mtype seen_kind;
  ended == bit_of(MAKER) + bit_of(PEER) + bit_of(SWEEPER);
  atomic {
    sweep();
    assert(state == WARM && undo_state == 0 && lock == NOBODY && count == 0);
    assert(kind[0] == 0 && kind[1] == 0 && kind[2] == 0);
    ended = ended | bit_of(me)
  }
}

active proctype killer() {
  do
  :: atomic {
       deaths < DEATHS ->
       deaths++;
       if
       :: killed = killed | bit_of(MAKER)
       :: killed = killed | bit_of(PEER)
       :: killed = killed | bit_of(SWEEPER)
       fi
     }
  :: break
  od;
  timeout;
  assert(ended & bit_of(LAST_SWEEPER))
}
