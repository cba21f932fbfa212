/* The kinds of memory that no other process can reach. */
#include "core/base/error.h"
#include "core/memory/kinds.h"
#include "os/system.h"

/* From this size, the request is checked against the machine's memory, which costs little beside
 * touching the pages. */
#define LARGE_BYTES ((size_t)64 << 20)

struct borrowing {
  void (*release)(void *context);
  void *context;
};

static int allocate(size_t bytes, bool zero, void **block) {
  /* The kernel would grant more than it has, and kill the process when that was used. */
  uint64_t limit = bytes < LARGE_BYTES ? LARGE_BYTES : shs_os_memory_limit();
  if (bytes > limit)
    return shs_fail(ENOMEM, "out of memory: cannot allocate %zu bytes, with a limit of %llu", bytes,
                    (unsigned long long)limit);
  /* calloc, aligned by hand, leaves fresh pages untouched. */
  size_t padded = bytes + SHS_CACHE_LINE;
  *block = zero ? shs_os_alloc_zeroed(padded, 1) : shs_os_alloc(padded);
  if (*block == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot allocate %zu bytes", bytes);
  return 0;
}

static int create_private(const struct shs_placement *placement, const struct shs_layout *layout,
                          size_t bytes, struct shs_memory **memory) {
  (void)layout;
  void *block = NULL;
  int status = allocate(bytes, placement->zero && placement->contents == NULL, &block);
  if (status < 0)
    return status;
  char *base = (char *)block + (-(uintptr_t)block & (SHS_CACHE_LINE - 1));
  *memory = shs_memory_new(&shs_private_kind, base, bytes);
  if (*memory == NULL) {
    shs_os_free(block);
    return -ENOMEM;
  }
  (*memory)->state.pointer = block;
  if (placement->contents != NULL)
    memcpy(base, placement->contents, bytes);
  return 0;
}

static void destroy_private(struct shs_memory *memory) {
  shs_os_free(memory->state.pointer);
}

const struct shs_kind shs_private_kind = {
    .method = SHS_PRIVATE, .create = create_private, .destroy = destroy_private};

static void destroy_wrapped(struct shs_memory *memory) {
  struct borrowing borrowing;
  memcpy(&borrowing, &memory->state, sizeof borrowing);
  if (borrowing.release != NULL)
    borrowing.release(borrowing.context);
}

const struct shs_kind shs_wrapped_kind = {.method = SHS_WRAPPED, .destroy = destroy_wrapped};

int shs_memory_wrap(void *base, size_t bytes, void (*release)(void *context), void *context,
                    struct shs_memory **memory) {
  static _Alignas(SHS_CACHE_LINE) char nothing;

  *memory = shs_memory_new(&shs_wrapped_kind, base != NULL ? base : &nothing, bytes);
  if (*memory == NULL)
    return -ENOMEM;
  struct borrowing borrowing = {release, context};
  memcpy(&(*memory)->state, &borrowing, sizeof borrowing);
  return 0;
}

bool shs_memory_frees_wrapped(const struct shs_memory *memory) {
  struct borrowing borrowing;
  memcpy(&borrowing, &memory->state, sizeof borrowing);
  return memory->kind == &shs_wrapped_kind && borrowing.release != NULL;
}
