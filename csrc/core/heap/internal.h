/* What the heap's files share. Everything here needs the process lock, so that a heap sees each
 * process as one actor. Further locks are taken in this order: the seat lock, one record's lock,
 * the allocator's lock. */
#ifndef SHS_CORE_HEAP_INTERNAL_H
#define SHS_CORE_HEAP_INTERNAL_H

#include "core/heap.h"
#include "core/heap/format.h"
#include "os/issuer.h"

/* Blocks up to 64 KiB are rounded up to their bin's size, and cached by each process. */
#define CACHED_BINS 65
#define CACHE_DEPTH 64
#define RECENT_HOLDS 32

struct local_table {
  char *chunks[HEAP_CHUNKS];
  uint32_t mapped, capacity;
};

struct window {
  char *base;
  uint64_t start, length, users;
  bool replaced; /* by a longer one, so it goes with its last user */
};

/* Hints only: another process may have taken any of these blocks since. */
struct block_cache {
  uint32_t count, batch;
  uint32_t blocks[CACHE_DEPTH];
};

struct claimed_seat {
  uint32_t number, ticket; /* 0 for none */
  int beacon_fd;           /* -1 once `keeper` keeps the beacon lit */
  void *keeper;
};

/* This process's attachment to a heap. */
struct heap {
  struct heap_header *header;
  uint64_t id;
  int fd;
  uint64_t inode;
  struct claimed_seat seat, child_seat;
  struct local_table records, holds;

  uint64_t users; /* memories, and calls that have let go of the process lock */
  bool issued;    /* references that name this process may be about */
  bool lingers;   /* it was attached again soon after being let go, so it is kept when unused */
  /* Each memory has two places for its hold: this one is the process's, the other its child's. */
  unsigned side;
  int64_t next_sweep;

  struct window **windows; /* by the granule that they start at */
  size_t window_count;
  uint64_t mapped_bytes;

  uint32_t hold_cursor, hold_misses, recent_count;
  uint32_t recent_holds[RECENT_HOLDS];
  struct block_cache caches[CACHED_BINS];
  struct heap *next;
};

/* The state of a memory of shs_heap_kind. */
struct __attribute__((may_alias)) block_memory {
  struct heap *heap;
  struct window *window;
  uint32_t block;
  uint32_t holds[2]; /* 0 when the block is pinned instead */
  bool is_queue;     /* its record is known to have RECORD_QUEUE */
};

static inline struct block_memory *block_memory(const struct shs_memory *memory) {
  return (struct block_memory *)&memory->state;
}

static inline struct shs_memory_key block_key(uint64_t heap_id, uint32_t block,
                                              uint64_t generation) {
  return (struct shs_memory_key){{heap_id, generation, 0, block}};
}

static inline void *table_entry(const struct local_table *table, uint32_t index, size_t size) {
  uint32_t first_chunk = (UINT32_C(1) << HEAP_FIRST_CHUNK_BITS) - 1;
  int high_bit = 31 - __builtin_clz(index | first_chunk);
  uint32_t within = index <= first_chunk ? index : index - (UINT32_C(1) << high_bit);
  return table->chunks[high_bit - HEAP_FIRST_CHUNK_BITS + 1] + within * size;
}

static inline struct record *record_at(const struct heap *heap, uint32_t index) {
  return table_entry(&heap->records, index, sizeof(struct record));
}

static inline struct hold *hold_at(const struct heap *heap, uint32_t index) {
  return table_entry(&heap->holds, index, sizeof(struct hold));
}

static inline enum record_state state_of(const struct record *record) {
  return (enum record_state)atomic_load_explicit(&record->state, memory_order_acquire);
}

static inline void set_state(struct record *record, enum record_state state) {
  atomic_store_explicit(&record->state, (uint8_t)state, memory_order_release);
}

static inline uint64_t round_up(uint64_t value, uint64_t power_of_two) {
  return (value + power_of_two - 1) & ~(power_of_two - 1);
}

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
/* Maps the chunks that other processes have added. */
int shs_heap_map_tables(struct heap *heap);
/* Both need the allocator's lock. */
int shs_heap_grow_records(struct heap *heap);
int shs_heap_grow_holds(struct heap *heap);

/* windows.c: mappings of data. */

int shs_heap_enter_window(struct heap *heap, const struct extent *extent, struct window **window);
void shs_heap_leave_window(struct heap *heap, struct window *window);
void shs_heap_unmap_idle_windows(struct heap *heap);

/* extents.c: the free lists. All but the first three need the allocator's lock, and each is whole
 * or undone when its process dies. What is taken comes in RECORD_OWNED, and goes back in it. */

uint32_t shs_heap_bin(uint64_t size);
void shs_heap_start_lists(struct heap *heap);
int shs_heap_lock_allocator(struct heap *heap);
void shs_heap_unlock_allocator(struct heap *heap);
/* A block's number, 0 if nothing warm fits, or a failure. */
int shs_heap_take_warm(struct heap *heap, uint64_t size);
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
void shs_heap_end_anchor(struct heap *heap, uint32_t slot);
/* Runs what shs_heap_on_shortage was given, so the process lock must be free. */
bool shs_heap_lift_idle_anchors(void);

/* holds.c: record locks and holds. */

struct record *shs_heap_lock_record(struct heap *heap, uint32_t block);
static inline void shs_heap_unlock_record(struct record *record) {
  atomic_store_explicit(&record->lock, 0, memory_order_release);
}
/* Locks the record of a hold that was seen without it; NULL if the hold has changed since. */
struct record *shs_heap_lock_hold(struct heap *heap, uint32_t hold, uint64_t word);
/* Both need the block's record locked. Adding gives the hold's number or a failure. */
int shs_heap_add_hold(struct heap *heap, struct record *record, uint64_t word, uint32_t tag);
void shs_heap_remove_hold(struct heap *heap, struct record *record, uint32_t hold);

/* seats.c: who is attached, and taking back what the dead held. */

/* Claims a seat if this process has none, and maps the tables. */
int shs_heap_prepare(struct heap *heap);
/* The heap's descriptor, unless a program that inherited it would be refused a seat for good. */
int shs_heap_joinable_file(const struct heap *heap);
/* Its beacon is kept by a descriptor, which a child can inherit, until shs_heap_take_seat. */
int shs_heap_claim_seat(struct heap *heap, struct claimed_seat *seat);
void shs_heap_take_seat(struct heap *heap);
void shs_heap_leave_seat(struct claimed_seat *seat);
void shs_heap_sweep_one(struct heap *heap);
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
/* Each gives a prepared heap, and counts one user of it until shs_heap_leave. */
int shs_heap_enter_known(struct heap *heap, struct heap **entered);
int shs_heap_enter_own(struct heap **heap);
int shs_heap_enter(const struct heap_address *address, struct heap **heap);
int shs_heap_enter_inherited(int fd, struct heap **heap);
void shs_heap_leave(struct heap *heap);
void shs_heap_own_if_none(struct heap *heap);
/* Makes the next allocation start another heap. */
void shs_heap_disown(void);
struct heap *shs_heap_first(void);
/* For a forked child, whose pid differs. */
void shs_heap_forget_identity(void);

/* kind.c: blocks as memories. */

/* A memory for a block that cannot go meanwhile. It lacks its hold until shs_heap_adopt. */
int shs_heap_map_block(struct heap *heap, uint32_t block, struct shs_memory **memory);
void shs_heap_adopt(struct shs_memory *memory, uint32_t hold);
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
