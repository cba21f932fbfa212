/* What a process keeps for each heap that it is attached to, and how it reaches the tables. */
#ifndef SHS_CORE_HEAP_ATTACHMENT_H
#define SHS_CORE_HEAP_ATTACHMENT_H

#include "core/heap/format.h"
#include "core/memory.h"

/* Blocks up to 64 KiB are rounded up to their bin's size, and cached by each process. */
#define CACHED_BINS 65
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

/* More hints: the small blocks that this process made and let go while others still held them. */
struct sent_blocks {
  uint32_t first, end; /* both count on past the ring's size */
  struct sent_block {
    uint32_t block, generation;
  } ring[SENT_BLOCKS];
};

/* This process's view of a page of holds. A hold is known by its page's place in the process's list
 * and its own place in the page, and so has the same number in a forked child. */
struct own_page {
  struct hold_page *shared; /* NULL if the page has no holds, or its blocks were pinned instead */
  uint32_t number;          /* of `shared` in its table */
  uint32_t childs;          /* one more than the number of its copy for a coming child, or 0 */
  uint32_t next_with_room;  /* one more than its place in the list, or 0 */
  bool is_frozen;           /* lent, borrowed or pinned: no hold is added or dropped */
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
  uint32_t number; /* one more than it, or 0 for none */
  uint32_t tries, finds;
};

/* Work that met a lock which was not to be waited for. The next sweep does it. */
struct postponed {
  struct postponed *next;
  uint32_t block, ticket;
  int32_t hold; /* to drop; or -1 to free the block, which is in RECORD_OWNED */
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
  uint32_t chunk_counts; /* as in the header, of the chunks that are mapped */
  struct local_table tables[TABLE_COUNT];
  struct local_table memories; /* pointers, by block; a chunk is allocated when it is needed */

  uint64_t users; /* memories, and calls that have let go of the process lock */
  bool issued;    /* references that name this process may be about */
  bool lingers;   /* it was attached again soon after being let go, so it is kept when unused */
  int64_t next_sweep;
  struct postponed *postponed;
  bool cannot_punch; /* as of the last try */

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
  return table_entry(heap, RECORDS, index);
}

static inline struct message_hold *message_hold_at(const struct heap *heap, uint32_t index) {
  return table_entry(heap, MESSAGE_HOLDS, index);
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

static inline void count_in_hand(const struct heap *heap, int change) {
  _Atomic uint32_t *count = &own_seat(heap)->in_hand;
  atomic_signal_fence(memory_order_seq_cst);
  atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + (uint32_t)change,
                        memory_order_relaxed);
  atomic_signal_fence(memory_order_seq_cst);
}

/* Makes this process answer for a block, in RECORD_OWNED or RECORD_UNBACKED. Whoever takes it out
 * of those states counts it out afterwards. */
static inline void take_in_hand(const struct heap *heap, struct record *record,
                                enum record_state state) {
  count_in_hand(heap, 1);
  atomic_store_explicit(&record->owner, (uint16_t)heap->seat.number, memory_order_relaxed);
  set_state(record, state);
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
