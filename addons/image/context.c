#include "context.h"

#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ALIGNMENT ((size_t)64)
#define MOST_BYTES (SIZE_MAX / 4)

/* One huge image should not leave its memory with the process for good. AddressSanitizer can check
 * only the allocations that are made singly. */
#ifdef __SANITIZE_ADDRESS__
#define MOST_KEPT ((size_t)1)
#else
#define MOST_KEPT ((size_t)64 << 20)
#endif

/* The first ALIGNMENT bytes of an allocation that is not in the block. */
struct overflow {
  struct overflow *next;
};

int context_run(struct context *context, void (*work)(struct context *, void *), void *argument) {
  context->error = 0;
  if (setjmp(context->escape) == 0)
    work(context, argument);
  return context->error;
}

void context_fail(struct context *context, int error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(context->message, sizeof context->message, format, arguments);
  va_end(arguments);
  context->error = error;
  longjmp(context->escape, 1);
}

void context_fail_system(struct context *context, int error) {
  char text[128];
  context_fail(context, error, "%s", strerror_r(error, text, sizeof text));
}

static void *allocate_aligned(size_t bytes) {
  void *memory;
  return posix_memalign(&memory, ALIGNMENT, bytes) == 0 ? memory : NULL;
}

void *context_try_allocate(struct context *context, size_t bytes) {
  if (bytes > MOST_BYTES)
    return NULL;
  size_t start = context->used;
  context->used += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  if (context->block != NULL && context->used <= context->block_size)
    return context->block + start;

  struct overflow *overflow = allocate_aligned(ALIGNMENT + bytes);
  if (overflow == NULL)
    return NULL;
  overflow->next = context->overflows;
  context->overflows = overflow;
  return (char *)overflow + ALIGNMENT;
}

void *context_allocate(struct context *context, size_t count, size_t size) {
  size_t bytes;
  void *memory =
      __builtin_mul_overflow(count, size, &bytes) ? NULL : context_try_allocate(context, bytes);
  if (memory == NULL)
    context_fail(context, ENOMEM, "out of memory for %.0f bytes", (double)count * (double)size);
  return memory;
}

static void free_overflows(struct context *context) {
  while (context->overflows != NULL) {
    struct overflow *next = context->overflows->next;
    free(context->overflows);
    context->overflows = next;
  }
}

void context_reset(struct context *context) {
  free_overflows(context);
  if (context->used > context->block_size && context->used <= MOST_KEPT) {
    free(context->block);
    /* Pages that are never touched cost nothing, so there is room for larger images to come. */
    size_t size = context->used * 2 < MOST_KEPT ? context->used * 2 : MOST_KEPT;
    context->block = allocate_aligned(size);
    context->block_size = context->block != NULL ? size : 0;
  }
  context->used = 0;
}

void context_close(struct context *context) {
  if (context->jpeg != NULL)
    context->free_jpeg(context->jpeg);
  free_overflows(context);
  free(context->block);
  memset(context, 0, sizeof *context);
}
