/* The holder protocol of csrc/core/heap, for one block: its record's lock and count, its holds, the
 * seats, the undo log and the sweep. Any process, a sweeper too, may be killed between any two
 * steps, and its liveness lock is released later than its robust locks. A step is one access to
 * shared memory; a scan of what the scanner's lock keeps still is one step too. Caches, queues,
 * anchors and handing a hold on are left out, and the free lists are just the block's being on
 * them. A process has one place for its hold, and messages have one group with one place.
 *
 * A maker allocates the block, sends it in a message, lets go and allocates again. A peer opens the
 * message and lets go, twice. With FORK, the peer is the maker's child instead, and with LEND too
 * it borrows the maker's hold. A sweeper runs at any time, and another when all have ended.
 *
 * With UNLOCKED, the maker may add the message's hold without the lock, erase it likewise, and use
 * its place for another block. The peer opens the block, drops the hold if the maker has died, as
 * a queue's repair does, and takes the lock once more without settling.
 *
 * The block is never freed or handed out while a live process or a standing message has it, a stale
 * reference never opens its next use, and in the end it is free with no hold left.
 *
 * Each BUG_ macro plants one mistake, which the check must find. */

#ifndef DEATHS
#define DEATHS 1
#endif
#define NOBODY 0
#define MAKER 1
#define PEER 2
#define SWEEPER 3
#define LAST_SWEEPER 4
#define me (_pid + 1)
#define bit_of(seat) (1 << (seat))

mtype = { WARM, OWNED, LIVE, MESSAGE, ORPHAN, OTHER_BLOCK };
#define has_message (message == MESSAGE || message == ORPHAN)

/* The record, the holds and the header. */
mtype state = WARM, message, undo_state;
byte lock, count, owner, generation;
bool doubtful, miscounted, uncounted;
/* Sets of seats: those with a hold, the group's filter, and the notes that a seat has for a sweep.
 * The filter has orphans as NOBODY. */
byte holders, filter, has_locked, may_own, has_miscounted;
byte peers_lender;
byte allocator_lock, seat_lock;
#ifdef FORK
#define SEATED (bit_of(MAKER) + bit_of(SWEEPER) + bit_of(LAST_SWEEPER))
#else
#define SEATED (bit_of(MAKER) + bit_of(PEER) + bit_of(SWEEPER) + bit_of(LAST_SWEEPER))
#endif
byte taken = SEATED, lit = SEATED;

bool is_sent, is_forked, is_postponed;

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

inline take_ownership() {
#ifdef BUG_COUNTED_IN_HAND_LATE
  atomic { owner = me; state = OWNED };
  may_own = may_own | bit_of(me)
#else
  may_own = may_own | bit_of(me);
  atomic { owner = me; miscounted = false; state = OWNED }
#endif
}

inline put_back() {
  lock_allocator();
  atomic { assert(state == OWNED && owner == me) };
  undo_state = state;
  state = WARM;
#ifdef BUG_COUNTED_OUT_EARLY
  may_own = may_own & ~bit_of(me);
  undo_state = 0;
#else
  undo_state = 0;
  may_own = may_own & ~bit_of(me);
#endif
  allocator_lock = NOBODY
}

/* locks.c */

inline recount() {
  count = ((holders & bit_of(MAKER)) != 0) + ((holders & bit_of(PEER)) != 0) +
          (filter != 0 && has_message)
}

inline lock_record() {
#ifndef BUG_LOCK_NOT_NOTED
  has_locked = has_locked | bit_of(me);
#endif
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
#ifdef UNLOCKED
  if
  :: atomic { miscounted -> if :: state == LIVE -> doubtful = true; count = 100 :: else fi };
     miscounted = false
  :: else
  fi;
#endif
  if :: atomic { doubtful -> recount() }; doubtful = false :: else fi
}

/* holds.c and message_holds.c */

inline add_hold(seat) {
  count++;
  atomic { assert(!(holders & bit_of(seat))); holders = holders | bit_of(seat) }
}

inline remove_hold(seat) {
  atomic { assert(holders & bit_of(seat)); holders = holders & ~bit_of(seat) };
  count--
}

inline write_message_hold(kind, seat) {
#ifdef BUG_FILTER_SET_LATE
  message = kind;
  filter = filter | bit_of(seat)
#else
  filter = filter | bit_of(seat);
  message = kind
#endif
}

inline erase_word() {
  assert(has_message);
  message = 0;
  message_stands = false
}

inline remove_message_hold() {
#ifndef UNLOCKED
  atomic { erase_word() };
  count--
#else
  if
#ifdef BUG_ERASED_BY_A_STORE
  :: atomic { message == OTHER_BLOCK -> erase_word() }
#endif
  :: atomic { has_message -> erase_word() };
     if
#ifndef BUG_UNCOUNTED_SUBTRACTED
     :: atomic { uncounted -> doubtful = true; recount() }; doubtful = false
#endif
     :: else -> count--
     fi
  :: else
  fi
#endif
}

inline begin_miscount() {
  has_locked = has_locked | bit_of(me);
  has_miscounted = has_miscounted | bit_of(me)
}

/* A seat's note names only the last record, and the process goes on to another. */
inline move_on() {
  has_locked = has_locked & ~bit_of(me)
}

/* blocks.c */

inline settle() {
  if
  :: atomic { count == 0 && state == LIVE ->
       assert(users == 0 && !message_stands && holders == 0);
#ifndef BUG_GENERATION_KEPT
       generation = 1
#endif
     };
     take_ownership();
     lock = NOBODY;
     put_back()
  :: else -> lock = NOBODY
  fi
}

inline new_block() {
  lock_allocator();
  if
  :: state == WARM ->
     undo_state = state;
     take_ownership();
     undo_state = 0;
     allocator_lock = NOBODY;
     lock_record();
     atomic { assert(state == OWNED && owner == me && users == 0); state = LIVE; uses++ };
     may_own = may_own & ~bit_of(me);
     add_hold(me);
     atomic { users = bit_of(me); lock = NOBODY }
  :: else -> allocator_lock = NOBODY
  fi
}

inline let_go() {
  if
  :: atomic { users & bit_of(me) -> users = users & ~bit_of(me) };
     lock_record();
     remove_hold(me);
     settle()
  :: else
  fi
}

/* sweep.c */

inline sweep_record() {
  lock_record();
  if
  :: state == OWNED && (dead & bit_of(owner)) -> take_ownership(); lock = NOBODY; put_back()
  :: else -> settle()
  fi
}

/* In the code a seat's note names only the last record that it locked, and that may be another by
 * the time that it owns a block. So here the note finds no owned block. */
inline sweep_records() {
#ifdef UNLOCKED
  if :: dead & has_locked & has_miscounted -> miscounted = true :: else fi;
#endif
  if :: dead & has_locked -> lock_record(); settle() :: else fi;
#ifdef UNLOCKED
  if
  :: dead & has_miscounted ->
     if
     :: miscounted -> lock_record(); settle()
#ifndef BUG_ONLY_MARKED_SWEPT
     :: !miscounted ->
        if
        :: doubtful -> lock_record(); settle()
        :: else -> if :: count == 0 && state == LIVE -> lock_record(); settle() :: else fi
        fi
#endif
     :: else
     fi
  :: else
  fi;
#endif
  if
  :: (dead & may_own) && state == OWNED && (dead & bit_of(owner)) -> sweep_record()
  :: else
  fi
}

inline sweep_holds_of(seat) {
  if :: dead & holders & bit_of(seat) -> lock_record(); remove_hold(seat); settle() :: else fi
}

inline lock_message_hold(kind) {
  lock_record();
#ifdef BUG_HOLD_NOT_READ_AGAIN
  is_there = true
#else
  is_there = (message == kind)
#endif
}

inline sweep_messages() {
  if
  :: (dead & filter & bit_of(MAKER)) && message == MESSAGE ->
     lock_message_hold(MESSAGE);
     if :: is_there -> is_there = false; write_message_hold(ORPHAN, NOBODY); settle()
        :: else -> lock = NOBODY
     fi
  :: else
  fi
}

inline sweep_orphans() {
  if
  :: (filter & bit_of(NOBODY)) && message == ORPHAN ->
     lock_message_hold(ORPHAN);
     if
     :: !is_there || me != LAST_SWEEPER /* the grace period goes on */
     :: is_there -> remove_message_hold()
     fi;
     is_there = false;
     settle()
  :: else
  fi
}

inline sweep() {
  atomic { seat_lock == NOBODY -> seat_lock = me };
  dead = taken & ~lit;
#ifndef BUG_LENDER_SWEPT
  if :: taken & ~dead & bit_of(PEER) -> dead = dead & ~bit_of(peers_lender) :: else fi;
#endif
#ifdef BUG_SEATS_FREED_FIRST
  taken = taken & ~dead;
#endif
  if
  :: dead != 0 ->
#ifndef BUG_SWEEP_BEFORE_UNDO
     lock_allocator();
     allocator_lock = NOBODY;
#endif
     sweep_records();
     sweep_holds_of(MAKER);
     sweep_holds_of(PEER);
     sweep_messages();
     atomic {
       has_locked = has_locked & ~dead;
       may_own = may_own & ~dead;
       has_miscounted = has_miscounted & ~dead
     };
     taken = taken & ~dead
  :: else
  fi;
  sweep_orphans();
  seat_lock = NOBODY
}

/* references.c and fork.c */

inline send() {
  lock_record();
  count++;
  write_message_hold(MESSAGE, me);
  atomic { lock = NOBODY; is_sent = true; message_stands = (message != 0) }
}

inline send_unlocked() {
  filter = filter | bit_of(me);
  begin_miscount();
  atomic { message = MESSAGE; uncounted = true };
  miscounted = true;
  atomic { is_sent = true; message_stands = has_message }
}

inline discard_unlocked() {
  begin_miscount();
  if
  :: atomic { message == MESSAGE -> erase_word() };
     atomic { is_postponed = !miscounted; miscounted = true }
  :: else
  fi;
  move_on()
}

inline drop_queued() {
  lock_record();
  if :: message == MESSAGE -> remove_message_hold() :: else fi;
  settle()
}

inline open_message() {
  lock_record();
  if
  :: state == LIVE && generation == 0 ->
     add_hold(me);
     if :: is_sent && has_message -> remove_message_hold() :: else fi;
     atomic { assert(uses == 1); users = users | bit_of(me); lock = NOBODY }
  :: else -> atomic { assert(!message_stands); lock = NOBODY }
  fi
}

inline hold_for_child() {
  lock_record();
  add_hold(PEER);
  lock = NOBODY
}

inline fork() {
  atomic { seat_lock == NOBODY -> seat_lock = me };
#ifdef BUG_SEAT_TAKEN_BEFORE_LIT
  atomic { taken = taken | bit_of(PEER); seat_lock = NOBODY };
  lit = lit | bit_of(PEER);
#else
  lit = lit | bit_of(PEER);
#ifdef LEND
  peers_lender = me;
#endif
  taken = taken | bit_of(PEER);
  seat_lock = NOBODY;
#endif
#if !defined(BUG_CHILD_HOLDS_FOR_ITSELF) && !defined(LEND)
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
    seat_lock = (seat_lock == me -> NOBODY : seat_lock)
  };
  atomic { lit = lit & ~bit_of(me); ended = ended | bit_of(me); killed = killed | bit_of(me) }
}

active proctype maker() {
  {
    new_block();
#if defined(LEND)
    fork()
#elif defined(FORK)
    fork();
    let_go()
#elif defined(UNLOCKED)
    if :: send() :: send_unlocked() fi;
    let_go();
    if
    :: discard_unlocked();
       atomic { if :: message == 0 -> message = OTHER_BLOCK :: else fi };
       if :: is_postponed -> lock_record(); settle() :: else fi
    :: true
    fi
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
#ifdef FORK
  /* Until the fork, the child's liveness lock is a descriptor of its parent's. */
  is_forked || (ended & bit_of(MAKER));
  {
#ifdef BUG_CHILD_HOLDS_FOR_ITSELF
    if :: is_forked -> hold_for_child() :: else fi;
#endif
#ifdef LEND
    users = users & ~bit_of(me)
#else
    let_go()
#endif
  } unless { is_killed };
#elif defined(UNLOCKED)
  {
    if :: uses == 1 -> open_message() :: true fi;
    if :: ended & bit_of(MAKER) -> drop_queued() :: true fi;
    let_go();
    lock_record();
    lock = NOBODY;
    move_on()
  } unless { is_killed };
#else
  {
    if :: is_sent -> open_message(); let_go(); open_message(); let_go() :: true fi
  } unless { is_killed };
#endif
  end_process()
}

active proctype sweeper() {
  byte dead;
  bool is_there;
  { sweep() } unless { is_killed };
  atomic { dead = 0; is_there = false };
  end_process()
}

active proctype last_sweeper() {
  byte dead;
  bool is_there;
  ended == bit_of(MAKER) + bit_of(PEER) + bit_of(SWEEPER);
  atomic {
    sweep();
    assert(state == WARM && undo_state == 0 && lock == NOBODY && count == 0);
    assert(holders == 0 && !has_message);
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
