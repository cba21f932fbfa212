#include "core/files/stream.h"

#include <inttypes.h>

#include "core/base/error.h"
#include "os/stream.h"
#include "os/system.h"

#define READER_POLL (10 * SHS_MILLISECOND)

static bool is_transient(int64_t status) {
  return status == -EINTR || status == -EAGAIN;
}

static bool may_proceed(const struct shs_stream *stream) {
  return stream->host == NULL || stream->host->proceed(stream->host);
}

bool shs_stream_reclaim(const struct shs_stream *stream, int status) {
  return status < 0 && stream->host != NULL && stream->host->reclaim(stream->host, status);
}

static int fail(const struct shs_stream *stream, int status) {
  return shs_fail_system(status, stream->writing ? "cannot write" : "cannot read");
}

static int open_path(struct shs_stream *stream) {
  if (stream->writing) {
    int status = shs_os_replacement_begin(stream->path, &stream->replacement);
    stream->is_replacing = status == 0;
    if (status == 0)
      stream->handle = stream->replacement.file;
    if (status != -ESPIPE)
      return status;
  }
  int status;
  while (
      is_transient(status = shs_os_stream_open(stream->path, stream->writing, &stream->handle))) {
    shs_os_sleep_until(shs_os_now() + READER_POLL);
    if (!may_proceed(stream))
      return -EINTR;
  }
  return status;
}

int shs_stream_open(struct shs_stream *stream) {
  stream->is_replacing = false;
  stream->unsettled = stream->file;
  stream->consumed = 0;
  if (stream->file != NULL)
    stream->fd = shs_os_stdio_descriptor(stream->file);
  stream->handle = stream->path != NULL ? SHS_NO_HANDLE : shs_os_handle_of_descriptor(stream->fd);
  int status = stream->path != NULL ? open_path(stream) : 0;
  if (shs_stream_reclaim(stream, status))
    status = open_path(stream);
  if (status == 0)
    status = shs_os_stream_check(stream->handle, stream->writing);
  stream->regular = status == 1;
  return status < 0 ? fail(stream, status) : 0;
}

int shs_stream_close(struct shs_stream *stream, int status) {
  if (stream->is_replacing && status < 0)
    shs_os_replacement_abort(&stream->replacement);
  else if (stream->is_replacing && (status = shs_os_replacement_commit(&stream->replacement)) < 0)
    fail(stream, status);
  else if (!stream->is_replacing && stream->path != NULL)
    shs_os_handle_close(&stream->handle);

  if (status < 0 && stream->path != NULL)
    shs_error_set("%.500s: %s", stream->path, shs_error_message());
  else if (status < 0)
    shs_error_set("%s %d: %s", stream->file != NULL ? "file on descriptor" : "descriptor",
                  stream->fd, shs_error_message());
  return status;
}

static int settle(struct shs_stream *stream) {
  FILE *file = stream->unsettled;
  stream->unsettled = NULL;
  return file != NULL ? shs_os_stdio_settle(file, stream->writing) : 0;
}

/* One read or write, which may give -EAGAIN. The host's `proceed` is called last, since it may move
 * the memory that `to` or `from` points into. */
static int64_t move(struct shs_stream *stream, void *to, const void *from, size_t bytes) {
  int64_t result = stream->regular ? 0 : shs_os_stream_wait(stream->handle, stream->writing);
  /* Flushing may have filled the pipe again, so it calls for another wait. */
  if (result == 0 && stream->unsettled != NULL && (result = settle(stream)) == 0)
    result = -EAGAIN;
  if (result == 0)
    result = stream->writing ? shs_os_stream_write(stream->handle, from, bytes)
                             : shs_os_stream_read(stream->handle, to, bytes);
  if (!may_proceed(stream))
    return -EINTR;
  return is_transient(result) ? -EAGAIN : result;
}

int shs_stream_read(struct shs_stream *stream, void *to, size_t bytes, const char *what) {
  size_t done = stream->unsettled != NULL ? shs_os_stdio_take(stream->unsettled, to, bytes) : 0;
  while (done < bytes) {
    int64_t moved = move(stream, (char *)to + done, NULL, bytes - done);
    if (moved == -EAGAIN)
      continue;
    if (moved < 0)
      return fail(stream, (int)moved);
    if (moved == 0 && stream->consumed + done == 0)
      return shs_fail(ENODATA, "end of file: there is no array to read");
    if (moved == 0)
      return shs_fail(EBADMSG, "truncated: it is cut off in the %s, after %" PRIu64 " bytes", what,
                      stream->consumed + done);
    done += (size_t)moved;
  }
  stream->consumed += done;
  return 0;
}

int shs_stream_write_some(struct shs_stream *stream, const void *from, size_t bytes, size_t *done) {
  int64_t moved = move(stream, NULL, from, bytes);
  if (moved == -EAGAIN)
    return 0;
  if (moved <= 0)
    return fail(stream, moved < 0 ? (int)moved : -EIO);
  *done += (size_t)moved;
  return 0;
}

int shs_stream_write(struct shs_stream *stream, const void *from, size_t bytes) {
  int status = 0;
  for (size_t done = 0; status == 0 && done < bytes;)
    status = shs_stream_write_some(stream, (const char *)from + done, bytes - done, &done);
  return status;
}

int shs_stream_holds(struct shs_stream *stream, uint64_t bytes) {
  if (!stream->regular)
    return 0;
  int status = settle(stream);
  if (status < 0)
    return fail(stream, status);
  int64_t remaining = shs_os_stream_remaining(stream->handle);
  if (remaining < 0 || (uint64_t)remaining >= bytes)
    return remaining >= 0;
  return shs_fail(EBADMSG,
                  "truncated: the header promises %" PRIu64
                  " bytes of data, but it is cut off after %" PRId64,
                  bytes, remaining);
}
