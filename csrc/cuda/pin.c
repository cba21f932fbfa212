/* Page-locking host memory.
 *
 * Registering costs more than the copy that it speeds up, so a heap block stays registered after
 * its release. An anchor makes that safe, and has the heap hand the same block out again. */
#include "core/base/error.h"
#include "core/heap.h"
#include "core/memory/kinds.h"
#include "cuda/cuda.h"
#include "cuda/registration.h"

#define MOST_KEPT 128
#define MOST_IDLE_BYTES (UINT64_C(1) << 30)

/* In the order of their last use. shs_cuda_lock guards them. */
static struct kept_block {
  char *base;
  struct shs_heap_anchor anchor;
  unsigned users;
} kept[MOST_KEPT];
static size_t kept_count;

static struct shs_host_range range_of(const struct shs_memory *memory, size_t bytes) {
  return (struct shs_host_range){memory->base, memory->base + bytes,
                                 shs_memory_has(memory, SHS_MEMORY_READONLY)};
}

static struct kept_block *find_kept(const char *base) {
  SHS_ASSERT(shs_cuda_has_lock());
  for (size_t i = kept_count; i-- > 0;)
    if (kept[i].base == base)
      return &kept[i];
  return NULL;
}

static struct kept_block remove_kept(struct kept_block *block) {
  struct kept_block removed = *block;
  memmove(block, block + 1, (size_t)(kept + --kept_count - block) * sizeof *block);
  return removed;
}

static uint64_t idle_bytes(void) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < kept_count; i++)
    bytes += kept[i].users == 0 ? kept[i].anchor.bytes : 0;
  return bytes;
}

/* The block may be another storage's by now, with a copy queued from it. If it cannot be
 * unregistered it stays anchored, since the device would go on using its old pages. */
static bool drop_oldest_idle(void) {
  SHS_ASSERT(shs_cuda_has_lock());
  for (struct kept_block *block = kept; block < kept + kept_count; block++) {
    if (block->users > 0)
      continue;
    (void)shs_cuda_wait_all();
    struct shs_host_range range = {block->base, block->base + block->anchor.bytes, false};
    if (!shs_cuda_unregister(range, true))
      return false;
    shs_heap_unanchor(&block->anchor);
    (void)remove_kept(block);
    return true;
  }
  return false;
}

bool shs_cuda_unpin_idle(void) {
  bool any = false;
  if (!shs_cuda_is_running())
    return false;
  shs_cuda_lock();
  while (drop_oldest_idle())
    any = true;
  shs_cuda_unlock();
  return any;
}

/* The caller may have queued a copy from it, which must not find the bytes reused. */
static void wait_for_copies(struct shs_memory *memory) {
  if (shs_cuda_is_running() && shs_memory_has(memory, SHS_MEMORY_EXPOSED))
    (void)shs_cuda_wait_all();
}

static void unregister(struct shs_memory *memory) {
  if (!shs_cuda_is_running())
    return;
  wait_for_copies(memory);
  shs_cuda_lock();
  (void)shs_cuda_unregister(range_of(memory, memory->bytes), false);
  shs_cuda_unlock();
}

static void leave_kept(struct shs_memory *memory) {
  if (!shs_cuda_is_running())
    return;
  wait_for_copies(memory);
  uint64_t share_of_heap = shs_heap_limit() / 4;
  uint64_t most = share_of_heap < MOST_IDLE_BYTES ? share_of_heap : MOST_IDLE_BYTES;
  shs_cuda_lock();
  struct kept_block block = remove_kept(find_kept(memory->base));
  block.users--;
  kept[kept_count++] = block;
  while (idle_bytes() > most && drop_oldest_idle())
    continue;
  shs_cuda_unlock();
}

static int explain(const struct shs_memory *memory, shs_cudart_error error) {
  int status = shs_cuda_check(error, "page-lock the storage");
  if (error == SHS_CUDART_ALREADY_PINNED)
    return shs_fail(EBUSY, "%s; the program has locked only part of it, so lock all or none",
                    shs_error_message());
  if (status < 0 && shs_memory_has(memory, SHS_MEMORY_MAPPING))
    shs_error_set("%s; many drivers cannot lock a mapped file, so pin a clone",
                  shs_error_message());
  return status;
}

/* 1 if the program has registered the range itself. */
static int register_range(const struct shs_memory *memory, size_t bytes) {
  struct shs_host_range range = range_of(memory, bytes);
  shs_cudart_error error;
  do
    error = shs_cuda_register(range);
  while (error == SHS_CUDART_OUT_OF_MEMORY && drop_oldest_idle());
  bool is_theirs = error == SHS_CUDART_ALREADY_PINNED &&
                   shs_cuda_is_registered_outside(range_of(memory, memory->bytes));
  return is_theirs ? 1 : explain(memory, error);
}

static int pin_once(struct shs_memory *memory) {
  int status = memory->bytes > 0 ? register_range(memory, memory->bytes) : 1;
  if (status < 0)
    return status;
  memory->unpin = status == 0 ? unregister : wait_for_copies;
  return 0;
}

static int pin_block(struct shs_memory *memory) {
  struct kept_block *block = find_kept(memory->base);
  if (block == NULL) {
    struct shs_heap_anchor anchor;
    if ((kept_count == MOST_KEPT && !drop_oldest_idle()) || !shs_heap_anchor(memory, &anchor))
      return pin_once(memory);
    int status = register_range(memory, anchor.bytes);
    if (status != 0) {
      shs_heap_unanchor(&anchor);
      return status < 0 ? status : pin_once(memory);
    }
    block = &kept[kept_count++];
    *block = (struct kept_block){.base = memory->base, .anchor = anchor};
    shs_heap_on_shortage(shs_cuda_unpin_idle);
  }
  block->users++;
  memory->unpin = leave_kept;
  return 0;
}

int shs_cuda_pin(struct shs_memory *memory) {
  if (memory->device != SHS_HOST)
    return shs_fail(EINVAL, "only host memory can be page-locked, and this is on cuda:%d",
                    memory->device);
  int status = shs_cuda_start();
  if (status < 0)
    return status;
  shs_cuda_lock();
  if (memory->unpin == NULL)
    status = memory->kind == &shs_heap_kind ? pin_block(memory) : pin_once(memory);
  shs_cuda_unlock();
  return status < 0 ? status : 0;
}

bool shs_cuda_is_pinned(const struct shs_memory *memory) {
  return memory->unpin != NULL && shs_cuda_is_running();
}
