/* The shared heap: recycled blocks of one anonymous file, held by processes and by messages.
 * Memories of shs_heap_kind are made on this process's own heap, which starts on first use and
 * which a forked child shares. */
#ifndef SHS_CORE_HEAP_H
#define SHS_CORE_HEAP_H

#include "core/memory.h"

/* A heap's file is labelled with this and its id in 16 hexadecimal digits. */
#define SHS_HEAP_LABEL "shstore-heap-"

struct shs_heap_stats {
  uint64_t live_bytes, live_blocks, cached_bytes, limit;
  uint32_t processes;
};

/* Flat bytes on this process's heap. */
int shs_heap_alloc(size_t bytes, bool zero, struct shs_memory **memory);
/* The same, not zeroed, on the heap of `neighbour`. */
int shs_heap_alloc_beside(const struct shs_memory *neighbour, size_t bytes,
                          struct shs_memory **memory);

/* Names a block within its heap, in one word that is never 0. */
uint64_t shs_heap_block_id(const struct shs_memory *block);
/* Opens a block of the same heap as `neighbour`; -ESTALE if it was freed. */
int shs_heap_open_block(const struct shs_memory *neighbour, uint64_t id,
                        struct shs_memory **memory);
/* How many holds a block has, by processes, messages and increfs. This process's memory is one. */
uint64_t shs_heap_holds(const struct shs_memory *block);
/* Drops the holds made for SHS_KEEPER_QUEUE with this queue and tag. */
void shs_heap_drop_queued(const struct shs_memory *queue, uint32_t tag);
/* Makes the heap of `block` this process's own, as a spawned worker does with its caller's. */
void shs_heap_join(const struct shs_memory *block);

/* Takes back what dead processes held, on every heap that this process is attached to. */
void shs_heap_sweep(void);
/* Sweeps, then measures this process's heap; zeros if it has none. */
int shs_heap_stats(struct shs_heap_stats *stats);
/* Measures the heap behind a descriptor without attaching to it or changing it. */
int shs_heap_inspect(int fd, struct shs_heap_stats *stats);
/* The cap on this process's heap, or the one that it would get. Cheap after the first call. */
uint64_t shs_heap_limit(void);
/* Gives cached memory back to the system, and lets go of unused mappings and foreign heaps. */
void shs_heap_trim(void);

#endif
