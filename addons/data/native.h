/* The C half of shstore.data: what needs the system, libarchive or zlib. A function that the
 * outside world can fail returns nil, a message and a code; the Lua half adds the file's name. */
#ifndef SHS_DATA_NATIVE_H
#define SHS_DATA_NATIVE_H

#include <errno.h>
#include <lauxlib.h>
#include <locale.h>
#include <stdbool.h>
#include <stdint.h>
#include <zlib.h>

/* How much is read or written at a time. It stays in the CPU's cache between two copies. */
#define BLOCK_BYTES ((size_t)256 << 10)

/* The functions of each file, which together are the module. */
extern const luaL_Reg files_functions[], folder_functions[], gzip_functions[], reader_functions[],
    writer_functions[];

/* ---- native.c ---- */

/* Each pushes nil, the message and the name of the errno `code`, and returns 3. */
int push_failure(lua_State *L, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
int push_system_failure(lua_State *L, int code, const char *action);

/* Pushes a zeroed userdata. `methods` must have __gc, so that whatever it acquires next is freed.
 */
void *push_object(lua_State *L, size_t size, const char *class, const luaL_Reg *methods);

/* Opens a file close-on-exec and above the standard streams, or gives a negative errno. If there
 * is no descriptor left, it collects garbage and tries again. */
int open_file(lua_State *L, const char *path, int flags, mode_t mode);

/* libarchive converts names to and from the calling thread's locale, and loses the accents that it
 * lacks. So each call that handles a name runs under this one, by uselocale. */
locale_t utf8_locale(void);

/* ---- gzip.c ---- */

/* A file's bytes, decompressed if they are gzip's. libarchive's own filter for that does not verify
 * the checksum, and would pass damaged data on. */
struct gzip {
  gzFile file;
  int error; /* the errno of a failed read; EBADMSG for bad data, which `problem` then describes */
  const char *problem;
};

/* Takes over `fd`, even if it fails for lack of memory. */
bool gzip_open(struct gzip *gzip, int fd);
/* Gives fewer than `bytes` only before the end or a failure, then 0 or -1. */
ssize_t gzip_read(struct gzip *gzip, void *to, size_t bytes);
int gzip_push_failure(lua_State *L, const struct gzip *gzip);
void gzip_close(struct gzip *gzip);

/* ---- relay.c ---- */

/* shstore reads and writes .npy files through descriptors, and libarchive through buffers. A relay
 * joins the two: by a file in memory if there is little to move, and otherwise by a thread, so that
 * a member of any size needs no second copy. */
struct relay {
  /* Moves the bytes between libarchive and `fd`, perhaps on the thread. */
  void (*pump)(struct relay *relay, int fd);
  void *context;
  bool pump_writes; /* to `fd`, and at most `bytes` */
  uint64_t bytes;
  _Atomic bool cancelled;
  int fd;
};

/* Calls the function on top of the stack with the other end, and replaces it with three results.
 * The pump has ended when this returns or raises. Gives an errno if it could not start. */
int relay_run(lua_State *L, struct relay *relay);

/* Gives 0 or an errno. */
int write_all(int fd, const void *from, size_t bytes);
/* Whether a file may have this size. Writing past the limit raises SIGXFSZ, which ends a process.
 */
bool is_within_file_limit(uint64_t bytes);

#endif
