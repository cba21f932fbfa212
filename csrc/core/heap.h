/* The shared heap: recycled blocks of one anonymous file, held by processes and by messages.
 * Memories of shs_heap_kind are made on this process's own heap, which starts on first use and
 * which a forked child shares. */
#ifndef SHS_CORE_HEAP_H
#define SHS_CORE_HEAP_H

#include "core/memory.h"
#include "os/region.h"

/* A heap's file is labelled with this and its id in 16 hexadecimal digits. */
#define SHS_HEAP_LABEL "shstore-heap-"

struct shs_heap_stats {
  uint64_t live_bytes, live_blocks, overhead_bytes, cached_bytes, limit;
  uint32_t processes;
};

/* A block of untyped bytes on this process's heap. */
int shs_heap_alloc(size_t bytes, bool zero, struct shs_memory **memory);
/* The same, not zeroed, on the heap of `neighbour`. */
int shs_heap_alloc_beside(const struct shs_memory *neighbour, size_t bytes,
                          struct shs_memory **memory);

/* Visits every memory that this process has on any heap. The caller has the process lock. */
void shs_heap_each_memory(void (*visit)(struct shs_memory *, void *), void *context);

/* Names a block within its heap, in one word that is never 0. */
uint64_t shs_heap_block_id(const struct shs_memory *block);
/* Opens a block of the same heap as `neighbour`; -ESTALE if it was freed. */
int shs_heap_open_block(const struct shs_memory *neighbour, uint64_t id,
                        struct shs_memory **memory);
/* Opens a block of this process's heap by only the low `bits` of its id. The fewer they are, the
 * sooner a freed block's id comes to name its successor. */
int shs_heap_open_own_block(uint64_t id, int bits, struct shs_memory **memory);
/* How many holds a block has, by processes, messages and increfs. This process's memory is one. */
uint64_t shs_heap_holds(const struct shs_memory *block);
/* Drops the holds made for SHS_KEEPER_QUEUE with this queue and tag. */
int shs_heap_drop_queued(const struct shs_memory *queue, uint32_t tag);
/* Leaves a block of the library's own out of `live_bytes`, since the user did not ask for it. */
void shs_heap_count_as_overhead(const struct shs_memory *block);

/* A forked child needs a seat and holds on each heap. If it cannot have them, the blocks that it
 * inherits are never freed. Code that can do without its fork avoids that: it reserves them first,
 * and cancels if either that or the fork fails. */
int shs_heap_expect_fork(void);
void shs_heap_cancel_fork(void);
/* Keeps every block that this process has now until it and all its later descendants have ended.
 * They rely on its holds instead of having their own, so forks and deaths cost nothing per
 * block. */
void shs_heap_lend(void);

/* A stopped process may have any of a heap's locks. This bounds, in nanoseconds, how long this
 * thread waits for each in the calls below, and returns the old bound, at first SHS_FOREVER.
 *
 * shs_heap_open_block, shs_heap_drop_queued and shs_heap_expect_fork then give -EAGAIN, and once
 * the last has succeeded the fork needs no lock. shs_heap_sweep gives false, and releasing a memory
 * leaves the rest of its work to the next sweep. Just after one lock has been given up on, others
 * are only tried. A forked child keeps the bound.
 *
 * Allocating gives -EAGAIN too. Handing on or dropping a message's hold still succeeds, for a name
 * as well, but what that frees may come back only at the next sweep. */
int64_t shs_heap_set_lock_timeout(int64_t timeout);
int64_t shs_heap_lock_timeout(void);
/* A bound that a running process hardly ever makes another reach. */
#define SHS_HEAP_BRIEF_WAIT (500 * SHS_MICROSECOND)

/* Gives the handle of a block's heap, for a program to inherit. It stays the heap's. */
int shs_heap_export(const struct shs_memory *block, struct shs_os_handle *handle);
/* In that program: makes the heap its own, and opens a block of it. Takes over `handle`. */
int shs_heap_join(struct shs_os_handle handle, uint64_t id, struct shs_memory **memory);

/* Makes a block's heap this process's own, unless it has one already. */
void shs_heap_adopt_heap_of(const struct shs_memory *block);

/* An anchor keeps a block's pages in one piece at this process's address for them, as page-locking
 * needs, but does not keep the block alive. Once freed, it is the first choice of any process that
 * asks for its size. The anchor ends with this process, and is not for a forked child to end. */
struct shs_heap_anchor {
  size_t bytes; /* from the block's start; no later user of the block has more */
  struct heap *heap;
  struct window *window;
  uint32_t slot;
};
/* False when the heap has no room for another. */
bool shs_heap_anchor(const struct shs_memory *block, struct shs_heap_anchor *anchor);
void shs_heap_unanchor(const struct shs_heap_anchor *anchor);
/* `end_idle` ends the anchors that are not in use, and says whether there were any. It runs without
 * the process lock, when this process trims or finds its heap full. */
void shs_heap_on_shortage(bool (*end_idle)(void));

/* Releases what dead processes held, on every heap that this process is attached to. False
 * if some of that is left for another call. */
bool shs_heap_sweep(void);
/* Sweeps only if that could free the block of a reference, given without its method byte. */
void shs_heap_sweep_for(const void *bytes, size_t length);
/* Sweeps, then measures this process's heap; zeros if it has none. */
int shs_heap_stats(struct shs_heap_stats *stats);
/* Measures the heap in a region without joining it or changing it. Closes the region. */
int shs_heap_inspect(struct shs_os_region *region, struct shs_heap_stats *stats);
/* The cap on this process's heap, or the one that it would get. Cheap after the first call. */
uint64_t shs_heap_limit(void);
/* Has this process's heap keep the pages of at least this much freed memory, from now on. */
void shs_heap_keep_warm(uint64_t bytes);
/* Gives cached memory back to the system, and lets go of unused mappings and foreign heaps. */
void shs_heap_trim(void);

#endif
