/* The shared bytes of a dictionary. docs/formats/dictionaries.md gives the offsets.
 *
 * A dictionary's own memory is a root and then a table. On the heap, a larger table in a block of
 * its own takes that one's place as the dictionary grows. One lock guards all of it. */
#ifndef SHS_IPC_DICT_LAYOUT_H
#define SHS_IPC_DICT_LAYOUT_H

#include "core/storage/content.h"
#include "ipc/dict.h"
#include "ipc/lock.h"

/* Blocks are placed and measured in units of this many bytes, from the start of their table. */
#define SHS_DICT_UNIT 16
#define SHS_DICT_LEAST_TABLE 1024
/* Four for each power of two. */
#define SHS_DICT_BINS 120
/* A table has one group of buckets for so many of its bytes. */
#define SHS_DICT_BYTES_PER_GROUP 2048
#define SHS_DICT_BUCKETS_PER_GROUP 32
/* Replacing an entry, the longest change, saves fewer words than this. */
#define SHS_DICT_UNDO_ROOM 40

/* An entry or a free block. In an entry the key follows, padded to 8 bytes, and then the value. */
struct shs_dict_block {
  uint32_t units, units_before; /* its size, and that of the block before it or 0 */
  uint32_t next;                /* in its bucket or its bin; 0 for none */
  union {
    uint32_t hash;
    uint32_t previous; /* in its bin */
  };
  /* The key's length times 256, its kind times 16, and the value's kind. 0 in a free block. */
  uint32_t form;
  uint32_t value_length;
  int64_t expires;
};

/* The tree of expiry times follows, then the buckets, then the blocks. */
struct shs_dict_table_header {
  uint32_t count, used_units;
  uint64_t unused;
  uint64_t filled_bins[2]; /* a bit is set before its bin gains a block, and cleared lazily */
  uint32_t bins[SHS_DICT_BINS];
};

/* A stored message, by its place in the table. */
struct shs_dict_span {
  uint64_t offset, length; /* a length of 0 for none */
};

/* The stages of clearing, which whoever finds its maker dead takes up again. */
enum shs_dict_clearing { SHS_DICT_NOT_CLEARING, SHS_DICT_DROPPING_HOLDS, SHS_DICT_EMPTYING };

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the first line is seldom written */
struct shs_dict_root {
  struct shs_content_header header;
  uint64_t seed[2];
  uint64_t named_bytes; /* the size of the table that a move to a name gives it */
  /* The table in use is the one after the root if `outer` is 0, and otherwise the heap block
   * `outer_ids[outer - 1]`, which the root holds under the tag `outer`. */
  uint64_t outer_ids[2];
  uint32_t outer;
  uint8_t has_holds; /* whether any value ever had */
  uint8_t needs_repair, clearing;

  struct shs_lock lock;

  /* The messages that the change in progress stores and removes, if they have holds. */
  struct shs_dict_span arriving, leaving;
  /* The words that it has overwritten, by their offsets in the table. */
  uint64_t undo_length;
  struct shs_dict_undo {
    uint64_t offset, word;
  } undo[SHS_DICT_UNDO_ROOM];
};

_Static_assert(sizeof(struct shs_dict_root) == 896 && sizeof(struct shs_dict_block) == 32 &&
                   sizeof(struct shs_dict_table_header) == 512,
               "stored dictionaries depend on these");

static inline struct shs_dict_root *shs_dict_root_of(const struct shs_memory *memory) {
  return (struct shs_dict_root *)memory->base;
}

#endif
