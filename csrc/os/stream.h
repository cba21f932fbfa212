/* Reading and writing files, pipes and sockets in sequence. The calls that can wait do not retry:
 * they give -EINTR or -EAGAIN, so that the caller can attend to signals. */
#ifndef SHS_OS_STREAM_H
#define SHS_OS_STREAM_H

#include <stdio.h>

#include "os/handle.h"

/* Opens what exists, and for writing empties it. Gives -EAGAIN for a FIFO with no reader yet. */
int shs_os_stream_open(const char *path, bool writing, struct shs_os_handle *stream);
/* 1 for a regular file, which never makes a caller wait, and otherwise 0. -EBADF unless it is
 * open in that direction. */
int shs_os_stream_check(struct shs_os_handle stream, bool writing);
/* The bytes between a regular file's position and its end; negative if it cannot tell. */
int64_t shs_os_stream_remaining(struct shs_os_handle stream);
bool shs_os_errors_go_to_terminal(void);

/* Waits a short while for it to be ready. Unlike reading and writing, it is never restarted
 * after a signal handler. */
int shs_os_stream_wait(struct shs_os_handle stream, bool writing);
/* Each returns the bytes moved, which may be fewer than asked for. Writing raises no signal. */
int64_t shs_os_stream_read(struct shs_os_handle stream, void *to, size_t bytes);
int64_t shs_os_stream_write(struct shs_os_handle stream, const void *from, size_t bytes);

int shs_os_stdio_descriptor(FILE *file);
/* Takes up to `bytes` of the input that `file` has buffered, and never reads more. */
size_t shs_os_stdio_take(FILE *file, void *to, size_t bytes);
/* Writes out, or for a regular file gives back, what `file` has buffered, after which its
 * descriptor may be used in its place. If that is for `writing`, some bytes must follow. */
int shs_os_stdio_settle(FILE *file, bool writing);

#endif
