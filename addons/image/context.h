/* What one call works in: its memory, and its way out after a failure.
 *
 * libjpeg and libpng report failures by longjmp, so our code does too. That leaks nothing, because
 * the context owns all that a call acquires. */
#ifndef IMAGE_CONTEXT_H
#define IMAGE_CONTEXT_H

#include <setjmp.h>
#include <stddef.h>

/* All zeros is an empty context. */
struct context {
  /* Allocations are cut from one block. Those that do not fit are made singly, and the next reset
   * grows the block, so that after a few images nothing more is asked of malloc. */
  char *block;
  size_t block_size, used;
  struct overflow *overflows;

  /* libjpeg's decoder, which is made at its first use and then kept. */
  struct jpeg_state *jpeg;
  void (*free_jpeg)(struct jpeg_state *jpeg);

  jmp_buf escape;
  int error; /* an errno */
  char message[256];
};

/* Calls `work`, and gives 0 or the errno with which it failed. */
int context_run(struct context *context, void (*work)(struct context *, void *), void *argument);
_Noreturn void context_fail(struct context *context, int error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Fails with the system's own words for `error`. */
_Noreturn void context_fail_system(struct context *context, int error);

/* Room for `count` items of `size` bytes, 64-byte aligned, until the next reset. */
void *context_allocate(struct context *context, size_t count, size_t size);
/* The same, but this gives NULL instead of failing. */
void *context_try_allocate(struct context *context, size_t bytes);

/* Ends every allocation, and keeps memory for the next call. */
void context_reset(struct context *context);
/* Frees everything, and leaves the context empty. */
void context_close(struct context *context);

#endif
