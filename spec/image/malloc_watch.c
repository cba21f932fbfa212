/* Preloaded, this counts a process's allocations, and can fail one of them. */
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>

#pragma GCC visibility push(default)

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *memory);

struct {
  long calls, live, failing_call;
} spec_malloc_watch;

static bool allowed(void) {
  return ++spec_malloc_watch.calls != spec_malloc_watch.failing_call;
}

static void *counted(void *memory) {
  spec_malloc_watch.live += memory != NULL;
  return memory;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */
void *malloc(size_t size) {
  return allowed() ? counted(__libc_malloc(size)) : NULL;
}

void *calloc(size_t count, size_t size) {
  return allowed() ? counted(__libc_calloc(count, size)) : NULL;
}

void *realloc(void *memory, size_t size) {
  return memory == NULL ? malloc(size) : allowed() ? __libc_realloc(memory, size) : NULL;
}

void *aligned_alloc(size_t alignment, size_t size) {
  return allowed() ? counted(__libc_memalign(alignment, size)) : NULL;
}

int posix_memalign(void **memory, size_t alignment, size_t size) {
  *memory = aligned_alloc(alignment, size);
  return *memory != NULL ? 0 : ENOMEM;
}

void free(void *memory) {
  spec_malloc_watch.live -= memory != NULL;
  __libc_free(memory);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
