#include "cuda/allocator.h"

#include <stdint.h>

#include "core/base/error.h"
#include "core/memory/escrow.h"
#include "cuda/cuda.h"
#include "os/system.h"

/* Twice the alignment that cudaMalloc promises, and what libraries tuned for PyTorch expect. */
#define GRANULE ((size_t)512)
/* The driver packs smaller allocations together, and exporting one would share its neighbours. */
#define BLOCK_STEP ((size_t)2 << 20)
/* Small chunks have blocks of their own, so that one of them never keeps a large block alive. */
#define LARGEST_SMALL (BLOCK_STEP / 2)

/* Eight bins for each power of two, counted in granules. */
#define BIN_BITS 3
#define BINS (64 << BIN_BITS)

struct bins {
  uint64_t occupied[BINS / 64];
  struct shs_cuda_chunk *first[BINS];
};

static struct cache {
  struct bins small, large;
  /* Freed, but queued work may still touch them. */
  struct shs_cuda_chunk *pending;
  size_t allocated_bytes;
} * caches[SHS_CUDA_MAX_DEVICES];

static size_t round_up(size_t bytes, size_t step) {
  return (bytes + step - 1) / step * step;
}

static unsigned bin_of(size_t bytes) {
  uint64_t granules = bytes / GRANULE;
  if (granules < 1 << BIN_BITS)
    return (unsigned)granules;
  unsigned shift = 63 - BIN_BITS - (unsigned)__builtin_clzll(granules);
  return (shift << BIN_BITS) + (unsigned)(granules >> shift);
}

static struct bins *bins_of(const struct shs_cuda_chunk *chunk) {
  struct cache *cache = caches[chunk->block->device];
  return chunk->is_small ? &cache->small : &cache->large;
}

static void add_to_bin(struct shs_cuda_chunk *chunk) {
  struct bins *bins = bins_of(chunk);
  unsigned bin = bin_of(chunk->bytes);
  chunk->is_free = true;
  chunk->link = &bins->first[bin];
  chunk->next = *chunk->link;
  if (chunk->next != NULL)
    chunk->next->link = &chunk->next;
  *chunk->link = chunk;
  bins->occupied[bin / 64] |= UINT64_C(1) << bin % 64;
}

static void remove_from_bin(struct shs_cuda_chunk *chunk) {
  struct bins *bins = bins_of(chunk);
  unsigned bin = bin_of(chunk->bytes);
  chunk->is_free = false;
  *chunk->link = chunk->next;
  if (chunk->next != NULL)
    chunk->next->link = chunk->link;
  if (bins->first[bin] == NULL)
    bins->occupied[bin / 64] &= ~(UINT64_C(1) << bin % 64);
}

static struct shs_cuda_chunk *find_free(const struct bins *bins, size_t bytes) {
  unsigned bin = bin_of(bytes);
  for (struct shs_cuda_chunk *chunk = bins->first[bin]; chunk != NULL; chunk = chunk->next)
    if (chunk->bytes >= bytes)
      return chunk;
  uint64_t higher = ~UINT64_C(1) << bin % 64;
  for (unsigned word = bin / 64; word < BINS / 64; word++, higher = UINT64_MAX)
    if ((bins->occupied[word] & higher) != 0)
      return bins->first[word * 64 + (unsigned)__builtin_ctzll(bins->occupied[word] & higher)];
  return NULL;
}

/* If the rest cannot be recorded, the chunk simply stays longer than it need be. */
static void split(struct shs_cuda_chunk *chunk, size_t bytes) {
  struct shs_cuda_chunk *rest = chunk->bytes > bytes ? shs_os_alloc(sizeof *rest) : NULL;
  if (rest == NULL)
    return;
  *rest = *chunk;
  rest->offset += bytes;
  rest->bytes -= bytes;
  rest->before = chunk;
  if (rest->after != NULL)
    rest->after->before = rest;
  chunk->after = rest;
  chunk->bytes = bytes;
  add_to_bin(rest);
}

static void absorb_next(struct shs_cuda_chunk *chunk) {
  struct shs_cuda_chunk *next = chunk->after;
  chunk->bytes += next->bytes;
  chunk->after = next->after;
  if (chunk->after != NULL)
    chunk->after->before = chunk;
  shs_os_free(next);
}

static void recycle(struct shs_cuda_chunk *chunk) {
  if (chunk->after != NULL && chunk->after->is_free) {
    remove_from_bin(chunk->after);
    absorb_next(chunk);
  }
  if (chunk->before != NULL && chunk->before->is_free) {
    chunk = chunk->before;
    remove_from_bin(chunk);
    absorb_next(chunk);
  }
  add_to_bin(chunk);
}

/* Waits for the device once, and then recycles every chunk whose free was pending. */
static int finish_frees(int device) {
  struct cache *cache = caches[device];
  int status = cache->pending != NULL ? shs_cuda_wait(device) : 0;
  while (status == 0 && cache->pending != NULL) {
    struct shs_cuda_chunk *chunk = cache->pending;
    cache->pending = chunk->next;
    recycle(chunk);
  }
  return status;
}

static void free_unused_blocks(struct bins *bins) {
  for (unsigned bin = bin_of(BLOCK_STEP); bin < BINS; bin++) {
    for (struct shs_cuda_chunk *chunk = bins->first[bin], *next; chunk != NULL; chunk = next) {
      next = chunk->next;
      if (chunk->bytes < chunk->block->bytes)
        continue;
      remove_from_bin(chunk);
      chunk->block->chunks = NULL;
      shs_cuda_block_release(chunk->block);
      shs_os_free(chunk);
    }
  }
}

static int empty(int device) {
  int status = finish_frees(device);
  free_unused_blocks(&caches[device]->small);
  free_unused_blocks(&caches[device]->large);
  return status;
}

static int add_block(int device, size_t bytes) {
  struct shs_cuda_chunk *chunk = shs_os_alloc(sizeof *chunk);
  if (chunk == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot keep track of more device memory");
  *chunk = (struct shs_cuda_chunk){.bytes = round_up(bytes, BLOCK_STEP),
                                   .is_small = bytes <= LARGEST_SMALL};
  int status = shs_cuda_block_allocate(device, chunk->bytes, &chunk->block);
  if (status < 0) {
    shs_os_free(chunk);
    return status;
  }
  chunk->block->chunks = chunk;
  add_to_bin(chunk);
  return 0;
}

static struct shs_cuda_chunk *find_cached(int device, size_t bytes) {
  struct cache *cache = caches[device];
  if (cache == NULL)
    return NULL;
  return find_free(bytes <= LARGEST_SMALL ? &cache->small : &cache->large, bytes);
}

static struct shs_cuda_chunk *take_cached(int device, size_t bytes) {
  struct shs_cuda_chunk *chunk = find_cached(device, bytes);
  if (chunk != NULL) {
    remove_from_bin(chunk);
    split(chunk, bytes);
    caches[device]->allocated_bytes += chunk->bytes;
  }
  return chunk;
}

/* Makes sure that the cache has a chunk of this size, by the cheapest means that works. */
static int replenish(int device, size_t bytes) {
  if (caches[device] == NULL)
    caches[device] = shs_os_alloc_zeroed(1, sizeof **caches);
  if (caches[device] == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot keep track of device memory");
  int status = finish_frees(device);
  if (status < 0 || find_cached(device, bytes) != NULL)
    return status;
  status = add_block(device, bytes);
  if (status == -ENOMEM && empty(device) == 0)
    status = add_block(device, bytes);
  return status;
}

static int explain_exhaustion(int device, size_t bytes) {
  size_t free_bytes = 0, total_bytes = 0;
  int previous = shs_cuda_enter(device);
  if (previous < 0)
    return previous;
  if (!shs_cuda_failed(shs_cudart.cudaMemGetInfo(&free_bytes, &total_bytes)))
    shs_error_set("%s; %zu bytes were wanted on cuda:%d, which has %zu free of %zu; release "
                  "storages (this process has %zu bytes in use or lent out), or use smaller ones",
                  shs_error_message(), bytes, device, free_bytes, total_bytes,
                  shs_cuda_allocated_bytes(device));
  return shs_cuda_leave(device, previous, -ENOMEM);
}

int shs_cuda_allocate(int device, size_t bytes, struct shs_cuda_chunk **chunk) {
  int status = shs_cuda_check_device(device);
  if (status < 0)
    return status;
  size_t rounded = bytes > 0 ? round_up(bytes, GRANULE) : GRANULE;
  shs_cuda_lock();
  *chunk = take_cached(device, rounded);
  shs_cuda_unlock();
  if (*chunk != NULL)
    return 0;

  (void)shs_escrow_collect();
  shs_cuda_lock();
  status = replenish(device, rounded);
  if (status == 0)
    *chunk = take_cached(device, rounded);
  else if (status == -ENOMEM)
    status = explain_exhaustion(device, bytes);
  shs_cuda_unlock();
  return status;
}

void shs_cuda_free(struct shs_cuda_chunk *chunk, bool maybe_in_use) {
  shs_cuda_lock();
  struct cache *cache = caches[chunk->block->device];
  SHS_ASSERT(!chunk->is_free && cache->allocated_bytes >= chunk->bytes);
  cache->allocated_bytes -= chunk->bytes;
  if (maybe_in_use) {
    chunk->next = cache->pending;
    cache->pending = chunk;
  } else {
    recycle(chunk);
  }
  shs_cuda_unlock();
}

const struct shs_cuda_chunk *shs_cuda_chunk_at(const struct shs_cuda_block *block, size_t offset) {
  SHS_ASSERT(shs_cuda_has_lock());
  const struct shs_cuda_chunk *chunk = block->chunks;
  while (chunk != NULL && chunk->after != NULL && chunk->after->offset <= offset)
    chunk = chunk->after;
  return chunk;
}

size_t shs_cuda_allocated_bytes(int device) {
  SHS_ASSERT(shs_cuda_has_lock());
  return caches[device] != NULL ? caches[device]->allocated_bytes : 0;
}

int shs_cuda_empty_cache(void) {
  if (!shs_cuda_is_running())
    return 0;
  (void)shs_cuda_unpin_idle();
  (void)shs_escrow_collect();
  int status = 0;
  shs_cuda_lock();
  for (int device = 0; status == 0 && device < SHS_CUDA_MAX_DEVICES; device++)
    if (caches[device] != NULL)
      status = empty(device);
  shs_cuda_unlock();
  return status;
}
