/* What the heap's files share, from the lowest file up: each calls only those listed before it.
 *
 * Callers have the process lock, so only one thread of a process works on a heap at a time. Further
 * locks are taken in this order: the seat lock, one record's lock, the allocator's lock. */
#ifndef SHS_CORE_HEAP_INTERNAL_H
#define SHS_CORE_HEAP_INTERNAL_H

#include "core/heap.h"
#include "core/heap/attachment.h"
#include "os/issuer.h"

struct seat_set {
  uint64_t bits[HEAP_SEATS / 64];
};

static inline bool has_seat(const struct seat_set *set, uint32_t number) {
  return (set->bits[number / 64] >> (number % 64)) & 1;
}

static inline void add_seat(struct seat_set *set, uint32_t number) {
  set->bits[number / 64] |= UINT64_C(1) << (number % 64);
}

static inline void remove_seat(struct seat_set *set, uint32_t number) {
  set->bits[number / 64] &= ~(UINT64_C(1) << (number % 64));
}

/* file.c: the region and the tables. Failures come with a message. */

/* -EBADF if the host has closed the region's handle. It makes a system call. */
int shs_heap_check_region(const struct heap *heap);
int shs_heap_map_new_chunks(struct heap *heap);
/* Maps the chunks that other processes have added. */
static inline int shs_heap_map_tables(struct heap *heap) {
  uint32_t counts = atomic_load_explicit(&heap->header->chunk_counts, memory_order_acquire);
  return counts == heap->chunk_counts ? 0 : shs_heap_map_new_chunks(heap);
}
/* Doubles a table. */
int shs_heap_grow_table(struct heap *heap, enum table table);
void shs_heap_unmap_tables(const struct heap *heap);

/* locks.c: waiting for locks, and taking over the record locks of dead processes. */

/* -EAGAIN if the wait passes this thread's bound: see shs_heap_set_lock_timeout. */
int shs_heap_lock_robust(struct shs_os_robust *lock);
/* Unless it `waits`, it only tries, and sets no message. */
int shs_heap_lock_seats(struct heap *heap, bool waits);
void shs_heap_unlock_seats(struct heap *heap);
bool shs_heap_seat_is_live(const struct heap *heap, uint32_t number);
struct record *shs_heap_contend_for_record(struct heap *heap, uint32_t block, bool may_give_up);
/* For a locked record. If it fails, the count stays, and the next to take the lock tries again. */
void shs_heap_recount(struct heap *heap, struct record *record, uint32_t block);

static inline bool take_record_lock(const struct heap *heap, struct record *record,
                                    uint32_t holder) {
  return atomic_compare_exchange_strong_explicit(&record->lock, &holder, heap->seat.occupant,
                                                 memory_order_acquire, memory_order_relaxed);
}

static inline void shs_heap_unlock_record(struct record *record) {
  atomic_store_explicit(&record->lock, 0, memory_order_release);
}

static inline struct record *acquire_record(struct heap *heap, uint32_t block, bool may_give_up) {
  SHS_ASSERT(shs_process_has_lock() && !heap->has_allocator_lock);
  struct record *record = record_at(heap, block);
  SHS_ASSERT(heap->seat.number == 0 || !has_record_lock(heap, record));
  atomic_store_explicit(&own_seat(heap)->last_locked, block, memory_order_relaxed);
  atomic_signal_fence(memory_order_seq_cst);
  if (take_record_lock(heap, record, 0)) {
    if (!(record->flags & RECORD_DOUBTFUL) && !is_miscounted(record))
      return record;
    shs_heap_unlock_record(record);
  }
  return shs_heap_contend_for_record(heap, block, may_give_up);
}

static inline struct record *shs_heap_lock_record(struct heap *heap, uint32_t block) {
  return acquire_record(heap, block, false);
}

/* The same, but gives NULL if the wait passes this thread's bound. */
static inline struct record *shs_heap_try_record(struct heap *heap, uint32_t block) {
  return acquire_record(heap, block, true);
}

/* Sets the error message for a wait that was given up, and returns -EAGAIN. */
int shs_heap_refuse_to_wait(void);

/* windows.c: mappings of data. */

#define WINDOW_GRANULE (UINT64_C(32) << 20)

int shs_heap_map_window(struct heap *heap, size_t granule, const struct extent *extent);
void shs_heap_unmap_window(struct heap *heap, struct window *window);

static inline int shs_heap_enter_window(struct heap *heap, const struct extent *extent,
                                        struct window **window) {
  SHS_ASSERT(shs_process_has_lock());
  size_t granule = extent->offset / WINDOW_GRANULE;
  const struct window *known = granule < heap->window_count ? heap->windows[granule] : NULL;
  if (known == NULL || extent->offset + extent->size > known->start + known->length) {
    int status = shs_heap_map_window(heap, granule, extent);
    if (status < 0)
      return status;
  }
  *window = heap->windows[granule];
  (*window)->users++;
  return 0;
}

static inline void shs_heap_leave_window(struct heap *heap, struct window *window) {
  SHS_ASSERT(shs_process_has_lock() && window->users > 0);
  if (--window->users == 0 && window->replaced)
    shs_heap_unmap_window(heap, window);
}

void shs_heap_unmap_idle_windows(struct heap *heap);

/* extents.c: the free lists, which change under the allocator's lock. A change whose process dies
 * is undone. The caller becomes the owner of what it takes, and must own what it puts back. */

static inline uint32_t shs_heap_bin(uint64_t size) {
  uint64_t units = size / HEAP_ALIGNMENT;
  if (units < 16)
    return (uint32_t)units;
  int shift = 60 - __builtin_clzll(units);
  return (uint32_t)(8 * (uint64_t)shift + (units >> shift));
}

void shs_heap_start_lists(struct heap *heap);
/* -EAGAIN if the wait passes this thread's bound: see shs_heap_set_lock_timeout. */
int shs_heap_lock_allocator(struct heap *heap);
void shs_heap_unlock_allocator(struct heap *heap);
/* A block's number, 0 if nothing warm fits, or a failure. Unless `is_thorough`, it may pass over an
 * extent that only just fits. */
int shs_heap_take_warm(struct heap *heap, uint64_t size, bool is_thorough);
/* Takes whole pages, in RECORD_UNBACKED. The caller has checked the heap's limit. */
int shs_heap_take_cold(struct heap *heap, uint64_t size);
void shs_heap_put_back(struct heap *heap, uint32_t block);
/* For a block in RECORD_UNBACKED, which it stays in if this fails. */
bool shs_heap_punch_and_put_back(struct heap *heap, uint32_t block);
/* Cooling gives warm pages back to the system. This cools part of the largest warm extent, and
 * returns false if it could not. */
bool shs_heap_cool_large(struct heap *heap);
/* Cools the whole pages of the extents that are too small for shs_heap_cool_large. */
void shs_heap_cool_small(struct heap *heap);

/* message_holds.c: the holds of messages. */

/* Gives the hold's number or a failure. */
int shs_heap_add_message_hold(struct heap *heap, struct record *record, uint64_t word,
                              uint32_t tag);
/* These two do nothing if the hold is no longer `word`. */
void shs_heap_change_message_hold(struct heap *heap, uint32_t index, uint64_t word,
                                  uint64_t new_word, uint32_t tag);
void shs_heap_remove_message_hold(struct heap *heap, uint32_t index, uint64_t word);
/* These two are for when a record's lock could not be had. The first needs a hold of this process's
 * on the block. The second replaces `word`, or erases it for a `new_word` of 0, and says whether
 * the block then needs settling. */
int shs_heap_add_message_hold_unlocked(struct heap *heap, uint64_t word, uint32_t tag);
bool shs_heap_change_message_hold_unlocked(struct heap *heap, uint32_t index, uint64_t word,
                                           uint64_t new_word, uint32_t tag);
void shs_heap_free_groups_of(struct heap *heap, const struct seat_set *seats);

struct hold_search {
  enum hold_kind kind; /* HOLD_IN_PROCESS and HOLD_MESSAGE each find both */
  uint32_t owner;
  const uint32_t *tag; /* NULL for any */
  /* Gets each hold with its block's record locked, and unlocks that. */
  void (*visit)(struct heap *heap, uint32_t hold, uint64_t word, void *context);
  void *context;
};
/* False if some were passed over. */
bool shs_heap_search_message_holds(struct heap *heap, const struct hold_search *search);

/* free.c: freeing blocks. */

/* Unlocks a record, and frees its block if nothing holds it. */
void shs_heap_settle(struct heap *heap, uint32_t block);
/* The same for a block that this process made, which it notes in `sent` if others hold it. */
void shs_heap_settle_own(struct heap *heap, uint32_t block);
/* Frees a block in RECORD_OWNED or RECORD_UNBACKED. */
void shs_heap_free_owned(struct heap *heap, uint32_t block);
/* Frees a block in RECORD_CACHED, unless it is anchored. */
void shs_heap_free_if_cached(struct heap *heap, uint32_t block);
/* Frees the blocks that any process has cached. */
void shs_heap_empty_caches(struct heap *heap);
/* Cools every warm page. */
void shs_heap_cool(struct heap *heap);
/* Cools until at most `warm_bytes` are warm. It takes over the allocator's lock from its caller,
 * and releases it between steps and at the end. */
void shs_heap_cool_down_to(struct heap *heap, uint64_t warm_bytes);
/* Frees a block in RECORD_UNBACKED. If that fails, it stays until this process's seat is swept. */
void shs_heap_give_up_pages(struct heap *heap, uint32_t block);
/* Adds a block in RECORD_CACHED to this process's cache. */
void shs_heap_list_cached(struct heap *heap, uint32_t block, uint64_t size);
/* Leaves work to the next sweep: see struct postponed. */
void shs_heap_postpone(struct heap *heap, uint32_t block, int32_t hold);

/* holds.c: the holds of processes. */

/* Gives the hold's number or a failure. */
int shs_heap_add_hold(struct heap *heap, struct record *record, uint32_t block);
/* Drops one of this process's holds and settles its block, now or else at the next sweep. */
void shs_heap_drop_hold(struct heap *heap, uint32_t block, uint32_t hold, bool is_made_here);
/* Whether other processes rely on the hold too, so that it is never dropped. That is so after
 * shs_heap_lend, in the lender and its descendants, and in a child that got no copy of it. */
bool shs_heap_is_frozen(const struct heap *heap, uint32_t hold);
/* Where other processes can see one of this process's holds, or 0. */
uint32_t shs_heap_locate_hold(const struct heap *heap, uint32_t hold);
/* The seat that has a hold on `block` at that place, or 0. */
uint32_t shs_heap_holder_at(const struct heap *heap, uint32_t place, uint32_t block);
/* False if some may be left. */
bool shs_heap_drop_holds_of(struct heap *heap, const struct seat_set *seats);
void shs_heap_freeze_holds(struct heap *heap);
/* Gives `child_seat` a copy of every hold that is not frozen. Calling it again updates the copies.
 * If `is_forking`, a block whose hold cannot be copied becomes RECORD_PERMANENT. If not, it reports
 * only -EAGAIN, and leaves other failures to the fork. */
int shs_heap_copy_holds(struct heap *heap, bool is_forking);
/* After the fork: in the parent, and in the child once it has its seat. */
void shs_heap_forget_copies(struct heap *heap);
void shs_heap_adopt_copies(struct heap *heap);

/* anchors.c: blocks that keep their pages when they are free. */

bool shs_heap_add_anchor(const struct block_memory *state, struct shs_heap_anchor *anchor);
/* Takes over the lock of the block's record from its caller, and releases it. */
void shs_heap_end_anchor(struct heap *heap, uint32_t slot);
/* Runs the function given to shs_heap_on_shortage. The caller must not have the process lock. */
bool shs_heap_end_idle_anchors(void);

/* sweep.c: releasing what dead processes held. False means that some may be left. */

bool shs_heap_take_back(struct heap *heap, const struct seat_set *dead);
bool shs_heap_sweep_locked(struct heap *heap);
bool shs_heap_sweep_one(struct heap *heap);
/* The same, unless this process did it in the last few milliseconds. */
void shs_heap_sweep_sometimes(struct heap *heap);

/* allocate.c: finding a block. */

/* A new live block with one hold by this process. It may release the process lock meanwhile. */
int shs_heap_new_block(struct heap *heap, uint64_t bytes, uint32_t *hold, bool *is_zero);

/* seats.c: who is attached. */

int shs_heap_get_own_seat(struct heap *heap);
/* Claims a seat if this process has none, and maps the tables. */
static inline int shs_heap_prepare(struct heap *heap) {
  SHS_ASSERT(shs_process_has_lock());
  int status = shs_heap_map_tables(heap);
  return status < 0 || heap->seat.number != 0 ? status : shs_heap_get_own_seat(heap);
}
/* Fails if a program that inherited the heap would be refused a seat for good. */
int shs_heap_check_joinable(const struct heap *heap);
/* A forked child inherits the claimed seat's liveness lock. shs_heap_keep_seat binds that of the
 * process's own seat to it, so that no child does. */
int shs_heap_claim_seat(struct heap *heap, struct claimed_seat *seat);
void shs_heap_keep_seat(struct heap *heap);
void shs_heap_leave_seat(struct claimed_seat *seat);

/* attachment.c: opening and closing a heap. Failures come with a message. */

/* The heaps that this process is attached to, linked through `next`. Only registry.c adds and
 * removes them. */
extern SHS_HIDDEN struct heap *shs_heaps;

#define HEAP_LABEL_ROOM 32
void shs_heap_label(char label[HEAP_LABEL_ROOM], uint64_t id);
/* The limits that a new heap gets. */
int shs_heap_read_limit(uint64_t *limit, uint64_t *warm_limit);
int shs_heap_file_create(struct heap **heap);
/* Takes over the region, even when it fails. */
int shs_heap_file_open(struct shs_os_region *region, struct heap **heap);
void shs_heap_file_close(struct heap *heap);

/* How to reach a heap from outside. */
struct heap_address {
  uint64_t id;
  int32_t creator_pid, creator_fd;
  struct shs_os_issuer issuer;
  int32_t issuer_fd;
};
void shs_heap_address(const struct heap *heap, struct heap_address *address);
/* For a forked child, whose pid differs. */
void shs_heap_forget_identity(void);

/* fork.c: giving a forked child its seat and holds. */

extern struct shs_fork_hooks shs_heap_fork_hooks;

/* registry.c: the heaps of this process. */

void shs_heap_detach_if_unwanted(struct heap *heap);
static inline void shs_heap_leave(struct heap *heap) {
  SHS_ASSERT(shs_process_has_lock() && heap->users > 0);
  if (--heap->users == 0)
    shs_heap_detach_if_unwanted(heap);
}
/* Each gives a prepared heap, and counts one user of it until shs_heap_leave. */
static inline int shs_heap_enter_known(struct heap *heap, struct heap **entered) {
  heap->users++;
  int status = shs_heap_prepare(heap);
  if (status < 0)
    shs_heap_leave(heap);
  else
    *entered = heap;
  return status;
}
int shs_heap_enter_own(struct heap **heap);
int shs_heap_enter(const struct heap_address *address, struct heap **heap);
int shs_heap_enter_inherited(struct shs_os_handle handle, struct heap **heap);
void shs_heap_own_if_none(struct heap *heap);
/* Makes the next allocation start another heap. */
void shs_heap_disown(void);

/* memories.c: blocks as memories. */

/* A memory for a block on which this process has `hold`. A failure leaves that hold. */
int shs_heap_make_memory(struct heap *heap, uint32_t block, uint32_t hold,
                         struct shs_memory **made);
/* This process's memory for a block, or NULL. No reference is taken, and the last one may already
 * have gone. */
static inline struct shs_memory *shs_heap_memory_of(const struct heap *heap, uint32_t block) {
  if (block >= capacity(heap, RECORDS))
    return NULL;
  struct table_place place = place_in(RECORDS, block);
  struct shs_memory **chunk = (struct shs_memory **)heap->memories.chunks[place.chunk];
  return chunk != NULL ? chunk[place.within] : NULL;
}

/* Operations of shs_heap_kind, which lock as core/memory.h says. */
int shs_heap_create(const struct shs_placement *placement, const struct shs_layout *layout,
                    size_t bytes, struct shs_memory **memory);
void shs_heap_destroy(struct shs_memory *memory);
void shs_heap_relist(struct shs_memory *memory);
int shs_heap_count(struct shs_memory *memory, int change);

/* references.c: the other operations of shs_heap_kind. These take the process lock themselves. */

int shs_heap_refer(struct shs_memory *memory, const struct shs_custody *custody,
                   struct shs_writer *writer);
int shs_heap_resolve(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                     struct shs_memory **memory);
int shs_heap_peek(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                  struct shs_memory **memory);
void shs_heap_discard(struct shs_reader *reader);
void shs_heap_transfer(struct shs_reader *reader, const struct shs_custody *custody);

#endif
