/* A stream is a path, a descriptor or a stdio file that is read or written in sequence. It never
 * reads ahead, so the caller can go on from where an array ended. */
#ifndef SHS_CORE_FILES_STREAM_H
#define SHS_CORE_FILES_STREAM_H

#include <stdint.h>
#include <stdio.h>

#include "os/replacement.h"

/* Calls back to the program, which may have to handle signals or free memory during a long read or
 * write. */
struct shs_stream_host {
  /* Called now and then, and after every signal. Returning false ends the call with -EINTR. */
  bool (*proceed)(struct shs_stream_host *host);
  /* Called when `status` kept a file from being opened or a storage from being made. Returning true
   * tries once more. */
  bool (*reclaim)(struct shs_stream_host *host, int status);
};

/* The caller sets `path`, `file` or else `fd`, and may set `writing` and `host`. */
struct shs_stream {
  const char *path;
  FILE *file;
  int fd;
  bool writing;
  struct shs_stream_host *host;

  struct shs_os_handle handle;
  bool regular, is_replacing;
  FILE *unsettled;   /* `file`, until stdio's buffer has been emptied */
  uint64_t consumed; /* bytes read since it was opened */
  struct shs_os_replacement replacement;
};

/* Close a stream even if opening it failed. Closing adds the stream's name to any error message,
 * puts a written path in place unless `status` is negative, and returns the final status. */
int shs_stream_open(struct shs_stream *stream);
int shs_stream_close(struct shs_stream *stream, int status);

/* Whether to try once more what failed with `status`, now that the host has made room. */
bool shs_stream_reclaim(const struct shs_stream *stream, int status);

/* Reads exactly `bytes`. If the stream ends first, that is -ENODATA when it had nothing at all, and
 * otherwise -EBADMSG, as being cut off in `what`. */
int shs_stream_read(struct shs_stream *stream, void *to, size_t bytes, const char *what);
int shs_stream_write(struct shs_stream *stream, const void *from, size_t bytes);
/* Writes what it can at one try, perhaps nothing, and adds that to `*done`. */
int shs_stream_write_some(struct shs_stream *stream, const void *from, size_t bytes, size_t *done);
/* 1 if `bytes` more are there to be read, -EBADMSG if they are not, and 0 if only reading
 * can tell. */
int shs_stream_holds(struct shs_stream *stream, uint64_t bytes);

#endif
