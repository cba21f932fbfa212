/* What a process keeps for each heap that it is attached to, and how it reaches the tables. */
#ifndef SHS_CORE_HEAP_ATTACHMENT_H
#define SHS_CORE_HEAP_ATTACHMENT_H

#include "core/heap/format.h"
#include "core/memory.h"
#include "os/region.h"

/* Blocks up to 64 KiB are rounded up to their bin's size, and cached by each process. */
#define LARGEST_CACHED (UINT64_C(64) << 10)
#define CACHED_BINS 65
#define BYTES_PER_CACHE (UINT64_C(256) << 10)
#define CACHE_DEPTH 64
#define SENT_BLOCKS 64

struct local_table {
  char *chunks[HEAP_CHUNKS];
  uint32_t capacity;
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

/* Also hints: small blocks that this process made and released while others still held them. It
 * checks later whether they have been freed, and reuses them. */
struct sent_blocks {
  uint32_t first, end; /* both count on past the ring's size */
  struct sent_block {
    uint32_t block, generation;
  } ring[SENT_BLOCKS];
};

/* This process's view of a page of holds. A hold is known by its page's place in the process's list
 * and its own place in the page, and so has the same number in a forked child. */
struct own_page {
  struct hold_page *shared; /* NULL if the page has no holds, or this child got no copy of it */
  uint32_t number;          /* of `shared` in its table */
  uint32_t child_copy;      /* one more than the number of its copy for a coming child, or 0 */
  uint32_t next_with_room;  /* one more than its place in the list, or 0 */
  bool is_frozen;           /* see shs_heap_is_frozen */
  uint8_t free_count;
  uint8_t free[HOLDS_PER_PAGE];
};

struct own_holds {
  struct own_page *pages;
  uint32_t count, room;
  uint32_t first_with_room; /* as `next_with_room` */
  uint32_t lender;          /* the seat that a child will depend on for the frozen pages, or 0 */
};

/* Where this process adds the holds of its messages. */
struct own_group {
  uint32_t number;       /* the group's number plus 1, or 0 for none */
  uint32_t tries, finds; /* in this pass over it: entries looked at, and those that were free */
};

/* Work that was put off because a wait for a lock timed out. The next sweep does it. */
struct postponed {
  struct postponed *next;
  uint32_t block, occupant;
  int32_t hold; /* to drop; or one of the following */
};
enum { POSTPONED_FREE = -1 /* the block is in RECORD_OWNED */, POSTPONED_SETTLE = -2 };

struct claimed_seat {
  uint32_t number, occupant; /* 0 for none */
  struct shs_os_liveness liveness;
};

/* This process's attachment to a heap. */
struct heap {
  struct heap_header *header;
  uint64_t id;
  struct shs_os_region region;
  struct claimed_seat seat, child_seat;
  uint32_t chunk_counts; /* as in the header, of the chunks that are mapped */
  struct local_table tables[TABLE_COUNT];
  struct local_table memories; /* pointers, by block; a chunk is allocated when it is needed */

  uint64_t users; /* memories, and calls that have let go of the process lock */
  bool issued;    /* it has written references, which lead to the heap through this process */
  bool lingers;   /* it was needed again soon after a detach, so it stays attached when unused */
  int64_t next_sweep;
  struct postponed *postponed;
  bool cannot_punch; /* as of the last try */
  /* Kept only in builds with assertions. */
  bool has_seat_lock, has_allocator_lock;

  struct window **windows; /* by the granule that they start at */
  size_t window_count;
  uint64_t mapped_bytes;

  struct own_holds holds;
  struct own_group group;
  struct sent_blocks sent;
  struct block_cache caches[CACHED_BINS];
  struct heap *next;
};

/* The state of a memory of shs_heap_kind. */
struct __attribute__((may_alias)) block_memory {
  struct heap *heap;
  struct window *window;
  uint32_t block, hold;
  bool is_queue;     /* its record is known to have RECORD_QUEUE */
  bool is_made_here; /* by this process, or one that it was forked from */
};

static inline struct block_memory *block_memory(const struct shs_memory *memory) {
  return (struct block_memory *)&memory->state;
}

static inline uint64_t generation_of(const struct shs_memory *memory) {
  return memory->key.words[1];
}

struct table_place {
  uint32_t chunk, within;
};

static inline struct table_place place_in(enum table table, uint32_t index) {
  uint32_t first_chunk = (UINT32_C(1) << first_chunk_bits(table)) - 1;
  int high_bit = 31 - __builtin_clz(index | first_chunk);
  return (struct table_place){(uint32_t)(high_bit - first_chunk_bits(table) + 1),
                              index <= first_chunk ? index : index - (UINT32_C(1) << high_bit)};
}

static inline uint32_t capacity_of(enum table table, uint32_t chunks) {
  return chunks == 0 ? 0 : UINT32_C(1) << (first_chunk_bits(table) + chunks - 1);
}

static inline uint32_t chunk_entries(enum table table, uint32_t chunk) {
  return capacity_of(table, chunk + 1) - capacity_of(table, chunk);
}

static inline uint32_t capacity(const struct heap *heap, enum table table) {
  return heap->tables[table].capacity;
}

static inline void *table_entry(const struct heap *heap, enum table table, uint32_t index) {
  struct table_place place = place_in(table, index);
  return heap->tables[table].chunks[place.chunk] + place.within * entry_size(table);
}

static inline struct record *record_at(const struct heap *heap, uint32_t index) {
  SHS_ASSERT(index < capacity(heap, RECORDS));
  return table_entry(heap, RECORDS, index);
}

static inline struct message_hold *message_hold_at(const struct heap *heap, uint32_t index) {
  SHS_ASSERT(index < capacity(heap, MESSAGE_HOLDS));
  return table_entry(heap, MESSAGE_HOLDS, index);
}

static inline struct hold_page *page_at(const struct heap *heap, uint32_t number) {
  return table_entry(heap, HOLD_PAGES, number);
}

static inline uint32_t seat_of(const struct hold_page *page) {
  return atomic_load_explicit(&page->seat, memory_order_relaxed);
}

static inline uint32_t block_at(const struct hold_page *page, uint32_t place) {
  return atomic_load_explicit(&page->blocks[place], memory_order_relaxed);
}

static inline struct message_group *group_at(const struct heap *heap, uint32_t number) {
  return table_entry(heap, MESSAGE_GROUPS, number);
}

static inline uint32_t group_count(const struct heap *heap) {
  return capacity(heap, MESSAGE_HOLDS) / MESSAGE_HOLDS_PER_GROUP;
}

static inline struct message_hold *holds_of(const struct heap *heap, uint32_t group) {
  return message_hold_at(heap, group * MESSAGE_HOLDS_PER_GROUP);
}

static inline uint64_t word_of(const struct message_hold *hold) {
  return atomic_load_explicit(&hold->word, memory_order_acquire);
}

static inline uint64_t anchor_word(const struct heap *heap, uint32_t slot) {
  return atomic_load_explicit(&heap->header->anchors[slot].word, memory_order_relaxed);
}

static inline struct seat *own_seat(const struct heap *heap) {
  return &heap->header->seats[heap->seat.number];
}

static inline enum record_state state_of(const struct record *record) {
  return (enum record_state)atomic_load_explicit(&record->state, memory_order_acquire);
}

static inline void set_state(struct record *record, enum record_state state) {
  atomic_store_explicit(&record->state, (uint8_t)state, memory_order_release);
}

static inline void note_lock(bool *has_lock, bool is_held) {
  if (SHSTORE_ASSERTIONS)
    *has_lock = is_held;
}

static inline bool has_record_lock(const struct heap *heap, const struct record *record) {
  return atomic_load_explicit(&record->lock, memory_order_relaxed) == heap->seat.occupant;
}

static inline uint32_t owner_of(const struct record *record) {
  return record->owner % HEAP_SEATS;
}

static inline bool is_miscounted(const struct record *record) {
  return (atomic_load_explicit(&record->owner, memory_order_relaxed) & RECORD_MISCOUNTED) != 0;
}

/* Whether the record is in that state, RECORD_OWNED or RECORD_UNBACKED, for this process. */
static inline bool is_owned_as(const struct heap *heap, const struct record *record,
                               enum record_state state) {
  return state_of(record) == state && owner_of(record) == heap->seat.number;
}

static inline void count_owned(const struct heap *heap, int change) {
  SHS_ASSERT(change > 0 || own_seat(heap)->owned_count > 0);
  _Atomic uint32_t *count = &own_seat(heap)->owned_count;
  atomic_signal_fence(memory_order_seq_cst);
  atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + (uint32_t)change,
                        memory_order_relaxed);
  atomic_signal_fence(memory_order_seq_cst);
}

/* Makes this process the record's owner. The count rises first, and the move out of that state
 * lowers it afterwards, so a death can only leave it too high. */
static inline void take_ownership(const struct heap *heap, struct record *record,
                                  enum record_state state) {
  SHS_ASSERT(state == RECORD_OWNED || state == RECORD_UNBACKED);
  SHS_ASSERT(has_record_lock(heap, record) || heap->has_allocator_lock);
  count_owned(heap, 1);
  atomic_store_explicit(&record->owner, (uint16_t)heap->seat.number, memory_order_relaxed);
  set_state(record, state);
}

/* Gives up a block that this process owns. Any process may then take it. */
static inline void leave_cached(const struct heap *heap, uint32_t block) {
  SHS_ASSERT(is_owned_as(heap, record_at(heap, block), RECORD_OWNED));
  set_state(record_at(heap, block), RECORD_CACHED);
  count_owned(heap, -1);
}

/* Without -mprfchw, the builtin would fetch the line only for reading on x86. */
static inline void prefetch_for_writing(const void *address) {
#ifdef __x86_64__
  __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
  __builtin_prefetch(address, 1);
#endif
}

static inline uint64_t round_up(uint64_t value, uint64_t power_of_two) {
  return (value + power_of_two - 1) & ~(power_of_two - 1);
}

#endif
