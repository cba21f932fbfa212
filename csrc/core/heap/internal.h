/* What the heap's files share. Everything here needs the process lock, so that a heap sees each
 * process as one actor. Further locks are taken in this order: the seat lock, one record's lock,
 * the allocator's lock. */
#ifndef SHS_CORE_HEAP_INTERNAL_H
#define SHS_CORE_HEAP_INTERNAL_H

#include "core/heap.h"
#include "core/heap/attachment.h"
#include "os/issuer.h"

/* file.c: the file, its header and its tables. Failures come with a message. */

#define HEAP_LABEL_ROOM 32
void shs_heap_label(char label[HEAP_LABEL_ROOM], uint64_t id);
/* The limits that a new heap gets. */
int shs_heap_read_limit(uint64_t *limit, uint64_t *warm_limit);
int shs_heap_file_create(struct heap **heap);
/* Takes over `fd`, even when it fails. */
int shs_heap_file_open(int fd, struct heap **heap);
void shs_heap_file_close(struct heap *heap);
/* The descriptor, or -EBADF if the host has closed it. It makes a system call. */
int shs_heap_file(const struct heap *heap);
int shs_heap_map_new_chunks(struct heap *heap);
/* Maps the chunks that other processes have added. */
static inline int shs_heap_map_tables(struct heap *heap) {
  uint32_t counts = atomic_load_explicit(&heap->header->chunk_counts, memory_order_acquire);
  return counts == heap->chunk_counts ? 0 : shs_heap_map_new_chunks(heap);
}
/* Doubles a table. It needs the allocator's lock. */
int shs_heap_grow_table(struct heap *heap, enum table table);

/* windows.c: mappings of data. */

#define WINDOW_GRANULE (UINT64_C(32) << 20)

int shs_heap_map_window(struct heap *heap, size_t granule, const struct extent *extent);
void shs_heap_unmap_window(struct heap *heap, struct window *window);

static inline int shs_heap_enter_window(struct heap *heap, const struct extent *extent,
                                        struct window **window) {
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
  if (--window->users == 0 && window->replaced)
    shs_heap_unmap_window(heap, window);
}

void shs_heap_unmap_idle_windows(struct heap *heap);

/* extents.c: the free lists. All but the first three need the allocator's lock, and each is whole
 * or undone when its process dies. What is taken comes in RECORD_OWNED, and goes back in it. */

static inline uint32_t shs_heap_bin(uint64_t size) {
  uint64_t units = size / HEAP_ALIGNMENT;
  if (units < 16)
    return (uint32_t)units;
  int shift = 60 - __builtin_clzll(units);
  return (uint32_t)(8 * (uint64_t)shift + (units >> shift));
}

void shs_heap_start_lists(struct heap *heap);
/* -EAGAIN when this thread's patience runs out. */
int shs_heap_lock_allocator(struct heap *heap);
void shs_heap_unlock_allocator(struct heap *heap);
/* A block's number, 0 if nothing warm fits, or a failure. Unless `is_thorough`, it may pass over an
 * extent that only just fits. */
int shs_heap_take_warm(struct heap *heap, uint64_t size, bool is_thorough);
/* Whole pages, in RECORD_UNBACKED. The caller minds the limit. */
int shs_heap_take_cold(struct heap *heap, uint64_t size);
void shs_heap_put_back(struct heap *heap, uint32_t block);
/* For a block in RECORD_UNBACKED, which it stays in if this fails. */
bool shs_heap_punch_and_put_back(struct heap *heap, uint32_t block);
/* Gives the system some pages of the largest warm extent; false when it could not. */
bool shs_heap_cool_large(struct heap *heap);
/* Gives it the pages of the extents that are too small for that. */
void shs_heap_cool_small(struct heap *heap);

/* blocks.c: getting and freeing blocks. */

/* A new live block with one hold by this process. It may let go of the process lock meanwhile. */
int shs_heap_new_block(struct heap *heap, uint64_t bytes, uint32_t *hold, bool *is_zero);
/* Unlocks a record, and frees its block if nothing holds it. */
void shs_heap_settle(struct heap *heap, uint32_t block);
/* The same, for a block that this process made and would like to use again. */
void shs_heap_settle_own(struct heap *heap, uint32_t block);
/* Frees a block in RECORD_OWNED or RECORD_UNBACKED. */
void shs_heap_free_owned(struct heap *heap, uint32_t block);
/* Frees a block in RECORD_CACHED, unless it is anchored. */
void shs_heap_free_if_cached(struct heap *heap, uint32_t block);
/* Frees the blocks that any process has cached. */
void shs_heap_empty_caches(struct heap *heap);
/* Gives the system every warm page. */
void shs_heap_cool(struct heap *heap);

/* anchors.c: blocks that keep their pages when they are free. */

/* A free anchored block with a size in that range and its record locked, or 0. */
uint32_t shs_heap_take_anchored(struct heap *heap, uint64_t least, uint64_t most);
/* Needs the record of the anchor's block locked, and unlocks it. */
void shs_heap_end_anchor(struct heap *heap, uint32_t slot);
/* Runs what shs_heap_on_shortage was given, so the process lock must be free. */
bool shs_heap_lift_idle_anchors(void);

/* locks.c: waiting for locks, and taking a record's over from the dead. */

/* -EAGAIN when this thread's patience runs out. */
int shs_heap_lock_robust(struct shs_os_robust *lock);
struct record *shs_heap_contend_for_record(struct heap *heap, uint32_t block, bool may_give_up);

static inline bool take_record_lock(const struct heap *heap, struct record *record,
                                    uint32_t holder) {
  return atomic_compare_exchange_strong_explicit(&record->lock, &holder, heap->seat.ticket,
                                                 memory_order_acquire, memory_order_relaxed);
}

static inline void shs_heap_unlock_record(struct record *record) {
  atomic_store_explicit(&record->lock, 0, memory_order_release);
}

static inline struct record *acquire_record(struct heap *heap, uint32_t block, bool may_give_up) {
  struct record *record = record_at(heap, block);
  atomic_store_explicit(&own_seat(heap)->last_locked, block, memory_order_relaxed);
  atomic_signal_fence(memory_order_seq_cst);
  if (take_record_lock(heap, record, 0)) {
    if (!(record->flags & RECORD_DOUBTFUL))
      return record;
    shs_heap_unlock_record(record);
  }
  return shs_heap_contend_for_record(heap, block, may_give_up);
}

static inline struct record *shs_heap_lock_record(struct heap *heap, uint32_t block) {
  return acquire_record(heap, block, false);
}

/* NULL when this thread's patience runs out. */
static inline struct record *shs_heap_try_record(struct heap *heap, uint32_t block) {
  return acquire_record(heap, block, true);
}

/* Sets the message for that, and gives -EAGAIN. */
int shs_heap_refuse_to_wait(void);

/* holds.c: the holds of processes. */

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

/* Needs the block's record locked. Gives the hold's number or a failure. */
int shs_heap_add_hold(struct heap *heap, struct record *record, uint32_t block);
/* Drops one of this process's holds and settles its block, now or else at the next sweep. */
void shs_heap_drop_hold(struct heap *heap, uint32_t block, uint32_t hold, bool is_made_here);
/* Whether the hold is lent, borrowed or a pin, so that it stands for more than this process. */
bool shs_heap_is_frozen(const struct heap *heap, uint32_t hold);
/* Where other processes can see one of this process's holds, or 0. */
uint32_t shs_heap_locate_hold(const struct heap *heap, uint32_t hold);
/* The seat that has a hold on `block` at that place, or 0. */
uint32_t shs_heap_holder_at(const struct heap *heap, uint32_t place, uint32_t block);
uint32_t shs_heap_count_holds(const struct heap *heap, uint32_t block);
/* False if some may be left. */
bool shs_heap_drop_holds_of(struct heap *heap, const struct seat_set *seats);
void shs_heap_freeze_holds(struct heap *heap);
/* Gives `child_seat` a copy of every hold that is not frozen, and can be repeated. Where it cannot,
 * it pins the blocks if `pins`; otherwise it fails only with -EAGAIN. */
int shs_heap_copy_holds(struct heap *heap, bool pins);
/* After the fork: in the parent, and in the child once it has its seat. */
void shs_heap_forget_copies(struct heap *heap);
void shs_heap_adopt_copies(struct heap *heap);

/* message_holds.c: the holds of messages. The first three need the block's record locked. */

/* Gives the hold's number or a failure. */
int shs_heap_add_message_hold(struct heap *heap, struct record *record, uint64_t word,
                              uint32_t tag);
void shs_heap_change_message_hold(struct heap *heap, uint32_t index, uint64_t word, uint32_t tag);
void shs_heap_remove_message_hold(struct heap *heap, struct record *record, uint32_t hold);
uint32_t shs_heap_count_message_holds(const struct heap *heap, uint32_t block);
void shs_heap_free_groups_of(struct heap *heap, const struct seat_set *seats);

struct hold_search {
  enum hold_kind kind; /* HOLD_DRAFT and HOLD_MESSAGE each find both */
  uint32_t owner;
  const uint32_t *tag; /* NULL for any */
  /* Gets each hold with its block's record locked, and unlocks that. */
  void (*visit)(struct heap *heap, struct record *record, uint32_t hold, void *context);
  void *context;
};
/* False if some were passed over. */
bool shs_heap_search_message_holds(struct heap *heap, const struct hold_search *search);

/* seats.c: who is attached. */

int shs_heap_sit_down(struct heap *heap);
/* Claims a seat if this process has none, and maps the tables. */
static inline int shs_heap_prepare(struct heap *heap) {
  int status = shs_heap_map_tables(heap);
  return status < 0 || heap->seat.number != 0 ? status : shs_heap_sit_down(heap);
}
/* The heap's descriptor, unless a program that inherited it would be refused a seat for good. */
int shs_heap_joinable_file(const struct heap *heap);
/* Its beacon is kept by a descriptor, which a child can inherit, until shs_heap_take_seat. */
int shs_heap_claim_seat(struct heap *heap, struct claimed_seat *seat);
void shs_heap_take_seat(struct heap *heap);
void shs_heap_leave_seat(struct claimed_seat *seat);

/* sweep.c: taking back what the dead held. Those that give false may have left some of it. */

/* These two need the seat lock. */
bool shs_heap_take_back(struct heap *heap, const struct seat_set *dead);
bool shs_heap_sweep_locked(struct heap *heap, int fd);
/* Leaves the dropping of a hold, or with -1 the freeing of an owned block, to the next sweep. */
void shs_heap_postpone(struct heap *heap, uint32_t block, int32_t hold);
void shs_heap_forget_postponed(struct heap *heap);
bool shs_heap_sweep_one(struct heap *heap);
/* The same, unless this process did it in the last few milliseconds. */
void shs_heap_sweep_sometimes(struct heap *heap);

/* registry.c: the heaps of this process. */

/* How to reach a heap from outside. */
struct heap_address {
  uint64_t id;
  int32_t creator_pid, creator_fd;
  struct shs_os_issuer issuer;
  int32_t issuer_fd;
};
void shs_heap_address(const struct heap *heap, struct heap_address *address);
void shs_heap_detach_if_unwanted(struct heap *heap);
static inline void shs_heap_leave(struct heap *heap) {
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
int shs_heap_enter_inherited(int fd, struct heap **heap);
void shs_heap_own_if_none(struct heap *heap);
/* Makes the next allocation start another heap. */
void shs_heap_disown(void);
struct heap *shs_heap_first(void);
/* For a forked child, whose pid differs. */
void shs_heap_forget_identity(void);

/* kind.c: blocks as memories. */

/* A memory for a block on which this process has `hold`. A failure leaves that hold. */
int shs_heap_make_memory(struct heap *heap, uint32_t block, uint32_t hold,
                         struct shs_memory **made);
/* This process's memory for a block, not counted and perhaps on its way out; or NULL. */
static inline struct shs_memory *shs_heap_memory_of(const struct heap *heap, uint32_t block) {
  if (block >= capacity(heap, RECORDS))
    return NULL;
  struct table_place place = place_in(RECORDS, block);
  struct shs_memory **chunk = (struct shs_memory **)heap->memories.chunks[place.chunk];
  return chunk != NULL ? chunk[place.within] : NULL;
}
void shs_heap_add_flag(const struct block_memory *state, enum record_flag flag);

/* references.c: the operations of shs_heap_kind. These take the process lock themselves. */

int shs_heap_refer(struct shs_memory *memory, const struct shs_custody *custody,
                   struct shs_writer *writer);
int shs_heap_resolve(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                     struct shs_memory **memory);
int shs_heap_peek(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                  struct shs_memory **memory);
void shs_heap_discard(struct shs_reader *reader);
void shs_heap_transfer(struct shs_reader *reader, const struct shs_custody *custody);

/* fork.c */

extern struct shs_fork_hooks shs_heap_fork_hooks;

#endif
