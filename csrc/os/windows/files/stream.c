#include "os/stream.h"

#include "os/probe.h"
#include "os/windows/files/path.h"
#include "os/windows/runtime.h"

#include <winternl.h>

/* Larger transfers can exhaust the kernel's memory on a pipe or a network drive. */
#define MOST_BYTES ((size_t)16 << 20)

int shs_os_stream_open(const char *path, bool writing, struct shs_os_handle *stream) {
  wchar_t full[SHS_MAX_PATH];
  int status = shs_win32_path(path, full);
  if (status < 0)
    return status;
  status =
      shs_win32_open(full, writing ? GENERIC_WRITE : GENERIC_READ, NULL, OPEN_EXISTING, 0, stream);
  if (status == -EBUSY && GetLastError() == ERROR_PIPE_BUSY)
    return -EAGAIN;
  if (status == 0 && writing && GetFileType(shs_win32_of(*stream)) == FILE_TYPE_DISK &&
      !SetEndOfFile(shs_win32_of(*stream))) {
    status = shs_win32_failure();
    shs_os_handle_close(stream);
  }
  return status;
}

int shs_os_stream_check(struct shs_os_handle stream, bool writing) {
  PUBLIC_OBJECT_BASIC_INFORMATION info;
  if (NtQueryObject(shs_win32_of(stream), ObjectBasicInformation, &info, sizeof info, NULL) < 0 ||
      (info.GrantedAccess & (writing ? FILE_WRITE_DATA | FILE_APPEND_DATA : FILE_READ_DATA)) == 0)
    return -EBADF;
  return GetFileType(shs_win32_of(stream)) == FILE_TYPE_DISK;
}

static bool move_by(HANDLE file, int64_t bytes, LARGE_INTEGER *position) {
  return SetFilePointerEx(file, (LARGE_INTEGER){.QuadPart = bytes}, position, FILE_CURRENT);
}

int64_t shs_os_stream_remaining(struct shs_os_handle stream) {
  HANDLE file = shs_win32_of(stream);
  LARGE_INTEGER position, size;
  if (GetFileType(file) != FILE_TYPE_DISK || !move_by(file, 0, &position) ||
      !GetFileSizeEx(file, &size))
    return -1;
  return size.QuadPart > position.QuadPart ? size.QuadPart - position.QuadPart : 0;
}

bool shs_os_errors_go_to_terminal(void) {
  DWORD mode;
  return GetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), &mode);
}

/* Nothing tells when another's pipe is ready, so the read or write itself does the waiting. */
int shs_os_stream_wait(struct shs_os_handle stream, bool writing) {
  (void)stream, (void)writing;
  return 0;
}

static DWORD part_of(size_t bytes) {
  return (DWORD)(bytes < MOST_BYTES ? bytes : MOST_BYTES);
}

/* For a pipe with PIPE_NOWAIT that is empty or full. */
static int try_later(void) {
  Sleep(1);
  return -EAGAIN;
}

/* A socket has the same file type. */
static bool is_pipe(HANDLE file) {
  return GetFileType(file) == FILE_TYPE_PIPE && GetNamedPipeInfo(file, NULL, NULL, NULL, NULL);
}

/* A pipe ends with an error. Reading no bytes from one only means that a write had none. */
int64_t shs_os_stream_read(struct shs_os_handle stream, void *to, size_t bytes) {
  HANDLE file = shs_win32_of(stream);
  DWORD moved = 0;
  if (SHS_FAULT("read"))
    return -EIO;
  if (ReadFile(file, to, part_of(bytes), &moved, NULL))
    return moved == 0 && is_pipe(file) ? -EAGAIN : (int64_t)moved;
  DWORD error = GetLastError();
  if (error == ERROR_MORE_DATA)
    return moved;
  int status = error == ERROR_NO_DATA ? try_later() : shs_win32_status(error);
  return status == -EPIPE ? 0 : status;
}

int64_t shs_os_stream_write(struct shs_os_handle stream, const void *from, size_t bytes) {
  DWORD moved = 0;
  if (SHS_FAULT("write"))
    return -ENOSPC;
  /* A pipe with PIPE_NOWAIT may refuse the whole of a part that does not fit. */
  for (DWORD part = part_of(bytes); part > 0 && moved == 0; part /= 2)
    if (!WriteFile(shs_win32_of(stream), from, part, &moved, NULL))
      return shs_win32_failure();
  return moved > 0 ? (int64_t)moved : try_later();
}

/* The other calls on a FILE are made only if this one has succeeded. */
int shs_os_stdio_descriptor(FILE *file) {
  return shs_win32_runtime() != NULL ? shs_win32_runtime()->descriptor_of(file) : -1;
}

/* NULL for a pipe or a device. */
static HANDLE disk_file_of(FILE *file) {
  HANDLE native = shs_win32_of(shs_win32_handle_in_runtime(shs_os_stdio_descriptor(file)));
  return GetFileType(native) == FILE_TYPE_DISK ? native : NULL;
}

/* A disk file's buffer is given back instead, by shs_os_stdio_settle. */
size_t shs_os_stdio_take(FILE *file, void *to, size_t bytes) {
  const struct shs_win32_runtime *runtime = shs_win32_runtime();
  /* Where the older runtimes keep it: their FILE is public, and starts with one pointer. */
  int *count = (int *)((char **)file + 1);
  if (runtime->buffer_of != NULL)
    runtime->buffer_of(file, NULL, NULL, &count);
  if (disk_file_of(file) != NULL || *count <= 0)
    return 0;
  return runtime->read(to, 1, bytes < (size_t)*count ? bytes : (size_t)*count, file);
}

int shs_os_stdio_settle(FILE *file, bool writing) {
  const struct shs_win32_runtime *runtime = shs_win32_runtime();
  HANDLE disk_file = disk_file_of(file);
  if (SHS_FAULT("fflush"))
    return -ENOSPC;
  if (disk_file == NULL)
    return writing && runtime->flush(file) != 0 ? -EPIPE : 0;
  /* Seeking writes out what is buffered. Flushing would lose the place in buffered input. */
  if (runtime->seek(file, 0, SEEK_CUR) != 0)
    return -EIO;
  /* Only the runtime knows whether the file is for appending, and it moves to the end only as it
   * writes. So it writes one byte, which the caller's first then replaces. */
  if (writing &&
      (runtime->write(runtime->descriptor_of(file), "", 1) != 1 || !move_by(disk_file, -1, NULL)))
    return shs_win32_failure();
  return 0;
}
