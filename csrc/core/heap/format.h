/* The layout of a heap's file. docs/internals/architecture.md gives an overview, and each protocol
 * is explained at the top of the file that carries it out.
 *
 * The header is at offset 0. Data and the chunks of the tables follow in the order in which they
 * were needed: records describe extents of data, and holds say who keeps which block alive. */
#ifndef SHS_CORE_HEAP_FORMAT_H
#define SHS_CORE_HEAP_FORMAT_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "os/region.h"
#include "os/sync.h"

#define HEAP_MAGIC UINT64_C(0x7061656873687331)
#define HEAP_VERSION 2

#define HEAP_ALIGNMENT 64
/* A multiple of every page size. The header and the chunks start and end on it. */
#define HEAP_CHUNK_ALIGNMENT SHS_OS_REGION_ALIGNMENT
#define HEAP_SEATS 4096
#define HEAP_ANCHORS 256
/* Each chunk after the first doubles its table: from 2^10 entries, that gives up to 2^28. */
#define HEAP_CHUNKS 19
#define HEAP_INDEX_BITS 28
/* Eight for each power of two, up to an extent of 2^56 bytes. */
#define HEAP_BINS 384
/* Taking the middle of an extent, the longest change, writes 17 entries. */
#define HEAP_UNDO_ROOM 24
/* In the place of an entry's state: only `before` and `after` were saved. */
#define UNDO_LINKS_ONLY UINT32_MAX

/* The states of a record, and every move between them. The "owner" is the process whose seat is in
 * `owner`, and it alone may move the record on.
 *
 *   From        To        By, and under which lock     When
 *   ----------  --------  ---------------------------  ---------------------------------------
 *   SPARE       WARM      anyone, the allocator's      it is the rest of an extent that is cut
 *               COLD      anyone, the allocator's      the same
 *               UNBACKED  anyone, the allocator's      the file grows, or pages are cut out
 *   WARM        OWNED     anyone, the allocator's      it is taken off its list
 *               UNBACKED  anyone, the allocator's      its pages are about to be punched
 *               SPARE     anyone, the allocator's      it is joined to a neighbour
 *   COLD        UNBACKED  anyone, the allocator's      its pages are about to be reserved
 *               SPARE     anyone, the allocator's      it is joined to a neighbour
 *   UNBACKED    OWNED     the owner, none              its pages have been reserved
 *               COLD (*)  the owner, the allocator's   its pages have been punched
 *               WARM (*)  the owner, the allocator's   the system refused to punch them
 *   OWNED       LIVE      the owner, the record's      it is given out
 *               CACHED    the owner, none              it is a spare, or cannot go on a list
 *               WARM (*)  the owner, the allocator's   it is put back
 *   CACHED      LIVE      anyone, the record's         it is given out
 *               OWNED     anyone, the record's         a cache is emptied
 *   LIVE        CACHED    anyone, the record's         a small block loses its last hold
 *               OWNED     anyone, the record's         a large block or a queue does
 *   (*) Or SPARE, if it is joined to the extent before it.
 *
 *   After a death in   Recovery
 *   -----------------  -------------------------------------------------------------------------
 *   any move under     The next to take the allocator's lock undoes the whole change from the
 *   the allocator's    log. What follows applies to the state that this restores.
 *   SPARE, WARM, COLD  Nothing more.
 *   UNBACKED           A sweep becomes the owner and punches it, since pages may be missing.
 *   OWNED              A sweep becomes the owner and frees it.
 *   CACHED             Nothing: any process may take it.
 *   LIVE               Whoever takes over the record's lock recounts its holds. A sweep drops
 *                      those of the dead, and frees the block if none is left.
 *   a change to a      A sweep first marks the record RECORD_MISCOUNTED. It then settles every
 *   hold with no lock  record that is marked, doubtful, or LIVE with a count of 0. */
enum record_state {
  RECORD_SPARE,    /* describes nothing */
  RECORD_WARM,     /* on a free list, with pages behind it */
  RECORD_COLD,     /* on a free list: whole pages that were given back to the system */
  RECORD_OWNED,    /* on its way to or from the free lists */
  RECORD_UNBACKED, /* the same, for whole pages that are being reserved or punched */
  RECORD_CACHED,   /* free, but on no list */
  RECORD_LIVE,     /* in use */
};

enum record_flag {
  /* A child that could get no seat inherited it, so it is never freed. */
  RECORD_PERMANENT = 1,
  /* It is a queue, whose messages' holds end with it. */
  RECORD_QUEUE = 2,
  /* A process died with it locked, so `holds` may be too high. */
  RECORD_DOUBTFUL = 4,
  /* The library made it for itself, so statistics leave it out of the user's bytes. */
  RECORD_OVERHEAD = 8,
  /* Some process has page-locked it, so it is cached when freed, and never goes on the lists. */
  RECORD_ANCHORED = 16,
};

/* A bit of a record's `owner`, since that is the one field that can be changed without its lock. A
 * message's hold was added or erased without the lock, so the next to take it must recount. */
#define RECORD_MISCOUNTED 0x8000

/* The part of a record that the allocator's lock guards. Links are record numbers, 0 for none. */
struct extent {
  uint64_t offset, size;
  uint32_t before, after;  /* by address */
  uint32_t previous, next; /* on a free list */
};

/* Record 0 is never used, and the next 2 * HEAP_BINS head the circular free lists. */
struct record {
  _Atomic uint32_t lock; /* the `occupant` of the seat that has it, or 0 */
  uint32_t holds, increfs;
  _Atomic uint8_t state;
  uint8_t flags;
  _Atomic uint16_t owner;
  _Atomic uint64_t generation; /* rises when the block is freed */
  uint64_t bytes;              /* what was asked for */
  struct extent extent;
};
_Static_assert(sizeof(struct record) == 64, "a record is one cache line");

#define HOLDS_PER_PAGE 255

/* Holds by the process in one seat. An entry changes only under the lock of its block's record. */
struct hold_page {
  _Atomic uint32_t seat;                   /* 0 when the page is free, and then it has no hold */
  _Atomic uint32_t blocks[HOLDS_PER_PAGE]; /* 0 when unused */
};

enum hold_kind {
  HOLD_ANCHOR = 1, /* by the process in seat `owner`; only in the header's list of anchors */
  HOLD_IN_PROCESS, /* by a message that ends if the process in seat `owner` dies */
  HOLD_MESSAGE,    /* by a message, and becomes an orphan when that process dies */
  HOLD_ORPHAN,     /* by a message, until the time in `tag` */
  HOLD_QUEUED,     /* by message `tag`, as long as the block `owner` lives */
};

/* It changes under the lock of its block's record, unless a stopped process has that: see
 * message_holds.c. */
struct message_hold {
  _Atomic uint64_t word; /* block, owner and kind; 0 when unused */
  uint32_t nonce;        /* rises with each use, so that a message's hold works once */
  _Atomic uint32_t tag;
};

/* A bit of a hold's word. It was added without the lock, so its record's count may lack it. */
#define HOLD_UNCOUNTED (UINT64_C(1) << 63)

#define MESSAGE_HOLDS_PER_GROUP 256

/* Describes a run of message holds, so that a search for one owner's can pass over most runs. */
struct message_group {
  /* A Bloom filter. An owner is added before its hold is written, and all go when none is left. */
  _Atomic uint64_t owners;
  /* The only process that may add holds here or clear the filter, or 0. */
  _Atomic uint32_t seat;
};

static inline uint64_t hold_word(uint32_t block, enum hold_kind kind, uint32_t owner) {
  return block | (uint64_t)owner << 32 | (uint64_t)kind << 60;
}
static inline uint32_t hold_block(uint64_t word) {
  return (uint32_t)word;
}
static inline uint32_t hold_owner(uint64_t word) {
  return (uint32_t)(word >> 32) & ((UINT32_C(1) << HEAP_INDEX_BITS) - 1);
}
static inline enum hold_kind hold_kind(uint64_t word) {
  return (enum hold_kind)((word & ~HOLD_UNCOUNTED) >> 60);
}

/* A seat is a process's entry in the heap. The process shows that it lives by holding the
 * liveness lock (os/region.h) with the seat's number. Seat 0 is never used. */
struct seat {
  /* Tells the seat's successive processes apart: its number, plus HEAP_SEATS for each one. */
  _Alignas(64) _Atomic uint32_t occupant;
  _Atomic uint32_t taken;
  _Atomic int64_t left_at; /* set by a process that exits in good order */
  /* A seat whose holds this process relies on, and which is therefore not swept before it; or 0. */
  uint32_t lender;
  /* These tell a sweep where to look. The first is the last record that the process tried to lock.
   * The second is never less than the number of records that it owns. */
  _Atomic uint32_t last_locked, owned_count;
  _Atomic bool has_miscounted; /* it has set RECORD_MISCOUNTED, or was about to */
};

struct anchor {
  _Atomic uint64_t word; /* of kind HOLD_ANCHOR; 0 when unused */
  _Atomic uint64_t size; /* of the block's extent, as a hint */
};

/* MESSAGE_GROUPS grows and is mapped before the holds that it describes. */
enum table { RECORDS, HOLD_PAGES, MESSAGE_GROUPS, MESSAGE_HOLDS, TABLE_COUNT };

/* The first chunk of a table has 2 to this power of entries. */
static inline int first_chunk_bits(enum table table) {
  return table == HOLD_PAGES ? 4 : 10;
}

static inline size_t entry_size(enum table table) {
  static const size_t sizes[] = {[RECORDS] = sizeof(struct record),
                                 [HOLD_PAGES] = sizeof(struct hold_page),
                                 [MESSAGE_GROUPS] = sizeof(struct message_group),
                                 [MESSAGE_HOLDS] = sizeof(struct message_hold)};
  return sizes[table];
}

struct totals {
  uint64_t taken, warm; /* bytes; together they are what the limit caps */
  uint32_t last;        /* the extent with the highest address */
  uint32_t records;     /* how many have ever been used */
  uint32_t spare;       /* a list, through `next` */
};

/* What a change to the free lists overwrote, for whoever finds that its maker died. */
struct undo_log {
  _Atomic uint32_t length; /* 0 between changes, else 1 more than the entries in use */
  struct totals totals;
  struct undo_entry {
    uint32_t record, state;
    struct extent extent;
  } entries[HEAP_UNDO_ROOM];
};

struct heap_header {
  uint64_t magic, version, id;
  uint64_t limit;
  _Atomic uint64_t warm_limit; /* it only rises */
  int32_t creator_pid, creator_fd;
  _Atomic uint32_t chunk_counts; /* a byte for each table, so that one load shows any growth */
  _Atomic uint32_t anchors_used; /* one past the highest ever taken */
  uint64_t chunk_offsets[TABLE_COUNT][HEAP_CHUNKS];
  struct anchor anchors[HEAP_ANCHORS];
  /* Hints: where to start looking for one that is free. */
  _Atomic uint32_t next_hold_page, next_message_group;

  struct shs_os_robust allocator_lock;
  uint64_t top; /* the end of the file's used part; it only rises, so it is never undone */
  struct totals totals;
  /* For warm and cold lists: a bit is set before its list gains an extent, and cleared lazily. */
  uint64_t filled_bins[2][HEAP_BINS / 64];
  struct undo_log undo;

  struct shs_os_robust seat_lock;
  _Atomic uint32_t seats_used; /* one past the highest ever taken */
  int64_t next_lapse;          /* no hold of kind HOLD_ORPHAN ends before this time */
  struct seat seats[HEAP_SEATS];
};

#define HEAP_HEADER_BYTES (UINT64_C(5) * HEAP_CHUNK_ALIGNMENT)
_Static_assert(sizeof(struct heap_header) <= HEAP_HEADER_BYTES, "the header fits its pages");

#endif
