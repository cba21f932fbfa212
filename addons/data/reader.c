/* The members of a tar or zip archive, one after another. */
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "native.h"

#define CLASS "shstore.data.reader"
#define TAR_BLOCK_BYTES 512
#define LONGEST_STRING 0x7ffffeff

struct reader {
  struct archive *archive;
  struct archive_entry *member;
  pid_t opener;
  int zip;           /* the descriptor of a zip, or 0 */
  struct gzip tar;   /* the bytes of a tar */
  int64_t tar_bytes; /* how many there are, or -1 if only reading can tell */
  int pump_status;   /* libarchive's, from the last relay */
  int pump_error;    /* and the errno of its writes */
  char *joined;      /* for a member that does not lie within one block */
  size_t joined_room;
  /* Here, where the collector counts it, so that dropped readers do not pile up. */
  char block[BLOCK_BYTES];
};

static struct reader *check_reader(lua_State *L) {
  struct reader *reader = luaL_checkudata(L, 1, CLASS);
  luaL_argcheck(L, reader->archive != NULL, 1, "closed");
  return reader;
}

static int push_archive_failure(lua_State *L, struct reader *reader) {
  if (reader->tar.error != 0)
    return gzip_push_failure(L, &reader->tar);
  int error = archive_errno(reader->archive);
  if (error == ENOMEM || error == EIO)
    return push_system_failure(L, error, "cannot read");
  const char *cause = archive_error_string(reader->archive);
  if (cause == NULL)
    cause = "it cannot be decoded";
  return push_failure(L, EBADMSG, "%s: %.*s",
                      strcasestr(cause, "truncated") != NULL ? "truncated" : "damaged",
                      (int)strcspn(cause, "\n"), cause);
}

/* Without its end marker, a tar that is cut between two members would pass for a whole one. */
static int push_end(lua_State *L, struct reader *reader) {
  int64_t after_members =
      archive_filter_bytes(reader->archive, 0) - archive_read_header_position(reader->archive);
  if (reader->tar.error != 0)
    return gzip_push_failure(L, &reader->tar);
  if (reader->zip == 0 && after_members < TAR_BLOCK_BYTES)
    return push_failure(L, EBADMSG, "truncated: it is cut off, with no end-of-archive marker");
  lua_pushboolean(L, false);
  return 1;
}

static const char *kind_of(struct archive_entry *member) {
  if (archive_entry_hardlink(member) != NULL || archive_entry_filetype(member) == AE_IFLNK)
    return "link";
  return archive_entry_filetype(member) == AE_IFREG ? "file" : "other";
}

/* reader:next() gives a member's name and its kind, "file", "link" or "other"; false at the end. */
static int next_member(lua_State *L) {
  struct reader *reader = check_reader(L);
  locale_t callers = uselocale(utf8_locale());
  int status = archive_read_next_header(reader->archive, &reader->member);
  /* A tar's name that is not UTF-8 brings a warning, and is kept as it is. */
  bool sound = status == ARCHIVE_OK || (status == ARCHIVE_WARN && reader->zip == 0 &&
                                        archive_errno(reader->archive) == EILSEQ);
  const char *name = sound ? archive_entry_pathname(reader->member) : NULL;
  const char *kind = sound ? kind_of(reader->member) : NULL;
  uselocale(callers);
  if (name == NULL)
    reader->member = NULL;
  if (status == ARCHIVE_EOF)
    return push_end(L, reader);
  if (name == NULL)
    return push_archive_failure(L, reader);
  lua_pushstring(L, name);
  lua_pushstring(L, kind);
  return 2;
}

static struct reader *check_member(lua_State *L) {
  struct reader *reader = check_reader(L);
  luaL_argcheck(L, reader->member != NULL, 1, "not at a member");
  return reader;
}

/* The room grows with the bytes that have come, never with what a header says. */
static void join(lua_State *L, struct reader *reader, size_t length, size_t offset,
                 const void *block, size_t count) {
  if (offset + count >= reader->joined_room) {
    size_t room = offset + count + (offset + count) / 2 + 1;
    char *grown = realloc(reader->joined, room);
    if (grown == NULL) {
      luaL_error(L, "out of memory: cannot allocate %f bytes for a member", (lua_Number)room);
      return;
    }
    reader->joined = grown;
    reader->joined_room = room;
  }
  memset(reader->joined + length, 0, offset - length); /* a hole in a sparse file */
  memcpy(reader->joined + offset, block, count);
}

static int push_contents(lua_State *L, struct reader *reader, size_t size) {
  size_t length = 0, count;
  const void *block;
  la_int64_t offset;
  int status;
  while ((status = archive_read_data_block(reader->archive, &block, &count, &offset)) == 0) {
    if ((size_t)offset < length || (size_t)offset > size || count > size - (size_t)offset)
      return push_failure(L, EBADMSG, "damaged: its data does not fit its size");
    if (count == size) {
      lua_pushlstring(L, block, count);
      return 1;
    }
    if (count > 0) {
      join(L, reader, length, (size_t)offset, block, count);
      length = (size_t)offset + count;
    }
  }
  if (status != ARCHIVE_EOF)
    return push_archive_failure(L, reader);
  join(L, reader, length, size, "", 0);
  lua_pushlstring(L, reader->joined, size);
  return 1;
}

/* reader:read() gives the member's bytes. */
static int read_member(lua_State *L) {
  struct reader *reader = check_member(L);
  int64_t size = archive_entry_size(reader->member);
  int64_t left = reader->tar_bytes - archive_filter_bytes(reader->archive, 0);
  if (reader->tar_bytes >= 0 && size > left && archive_entry_sparse_count(reader->member) == 0)
    return push_failure(L, EBADMSG,
                        "truncated: the header promises %" PRId64
                        " bytes, but it is cut off after %" PRId64,
                        size, left);
  if (size > LONGEST_STRING)
    return push_failure(L, EOPNOTSUPP, "it has %" PRId64 " bytes, and the limit of a string is %d",
                        size, LONGEST_STRING);
  return push_contents(L, reader, (size_t)size);
}

/* Reads on after the other side has had enough, since the checksum comes at the end. */
static void pump_member(struct relay *relay, int fd) {
  struct reader *reader = relay->context;
  const void *block;
  size_t count;
  la_int64_t offset;
  reader->pump_error = 0;
  for (uint64_t left = relay->bytes; !relay->cancelled; left -= count) {
    reader->pump_status = archive_read_data_block(reader->archive, &block, &count, &offset);
    if (reader->pump_status == ARCHIVE_OK && count > left) {
      archive_set_error(reader->archive, EILSEQ, "it is longer than its header says");
      reader->pump_status = ARCHIVE_FATAL;
    }
    if (reader->pump_status != ARCHIVE_OK)
      return;
    if (reader->pump_error == 0)
      reader->pump_error = write_all(fd, block, count);
  }
}

/* reader:relay(fn) gives the results of fn(fd), which reads the member from that descriptor. */
static int relay_member(lua_State *L) {
  struct reader *reader = check_member(L);
  if (archive_entry_is_encrypted(reader->member))
    return push_failure(L, EOPNOTSUPP, "it is encrypted");
  lua_settop(L, 2);
  struct relay relay = {.pump = pump_member,
                        .context = reader,
                        .pump_writes = true,
                        .bytes = (uint64_t)archive_entry_size(reader->member)};
  int error = relay_run(L, &relay);
  if (error == 0 && reader->pump_error != EPIPE && reader->pump_error != ECONNRESET)
    error = reader->pump_error;
  if (error != 0)
    return push_system_failure(L, error, "cannot read");
  return reader->pump_status == ARCHIVE_EOF ? 3 : push_archive_failure(L, reader);
}

/* reader:is_inherited() is true in a forked child, which shares its parent's place in the file. */
static int is_inherited(lua_State *L) {
  lua_pushboolean(L, check_reader(L)->opener != getpid());
  return 1;
}

static int close_reader(lua_State *L) {
  struct reader *reader = luaL_checkudata(L, 1, CLASS);
  archive_read_free(reader->archive);
  gzip_close(&reader->tar);
  if (reader->zip != 0)
    close(reader->zip);
  free(reader->joined);
  memset(reader, 0, offsetof(struct reader, block));
  return 0;
}

static struct reader *push_reader(lua_State *L) {
  static const luaL_Reg methods[] = {{"next", next_member},
                                     {"read", read_member},
                                     {"relay", relay_member},
                                     {"is_inherited", is_inherited},
                                     {"close", close_reader},
                                     {"__gc", close_reader},
                                     {NULL, NULL}};
  struct reader *reader = push_object(L, sizeof *reader, CLASS, methods);
  reader->opener = getpid();
  reader->tar_bytes = -1;
  reader->archive = archive_read_new();
  if (reader->archive == NULL)
    luaL_error(L, "out of memory: cannot make an archive reader");
  return reader;
}

static la_ssize_t read_tar_block(struct archive *archive, void *context, const void **block) {
  (void)archive;
  struct reader *reader = context;
  *block = reader->block;
  return gzip_read(&reader->tar, reader->block, sizeof reader->block);
}

static int begin_tar(struct reader *reader) {
  struct archive *archive = reader->archive;
  archive_read_support_filter_bzip2(archive);
  archive_read_support_filter_lz4(archive);
  archive_read_support_filter_xz(archive);
  archive_read_support_filter_zstd(archive);
  archive_read_support_format_tar(archive);
  /* Reading to the very end reaches a compressor's checksum, and finds a header that was zeroed. */
  archive_read_set_format_option(archive, "tar", "read_concatenated_archives", "1");
  return archive_read_open(archive, reader, NULL, read_tar_block, NULL);
}

/* Returns the three values on top, and closes the reader below them now, not at a collection. */
static int abandon(lua_State *L, int results) {
  lua_pushcfunction(L, close_reader);
  lua_pushvalue(L, -2 - results);
  lua_call(L, 1, 0);
  return results;
}

/* open_tar(path) */
static int open_tar(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  struct reader *reader = push_reader(L);
  int fd = open_file(L, path, O_RDONLY, 0);
  if (fd < 0 || !gzip_open(&reader->tar, fd))
    return push_system_failure(L, fd < 0 ? -fd : ENOMEM, "cannot read");
  if (begin_tar(reader) != ARCHIVE_OK) {
    if (reader->tar.error == 0 && archive_errno(reader->archive) == EILSEQ)
      return abandon(
          L, push_failure(L, EBADMSG,
                          "not a tar archive, or one that is truncated or damaged at its start"));
    return abandon(L, push_archive_failure(L, reader));
  }
  struct stat found;
  if (gzdirect(reader->tar.file) && archive_filter_count(reader->archive) == 1 &&
      fstat(fd, &found) == 0 && S_ISREG(found.st_mode))
    reader->tar_bytes = found.st_size;
  return 1;
}

/* open_zip(path). It goes by the directory at the end, so a cut file is refused at once. */
static int open_zip(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  struct reader *reader = push_reader(L);
  int fd = open_file(L, path, O_RDONLY, 0);
  if (fd < 0)
    return push_system_failure(L, -fd, "cannot read");
  reader->zip = fd;
  archive_read_support_format_zip_seekable(reader->archive);
  if (archive_read_open_fd(reader->archive, fd, BLOCK_BYTES) == ARCHIVE_OK)
    return 1;
  if (archive_errno(reader->archive) != EILSEQ)
    return abandon(L, push_archive_failure(L, reader));
  return abandon(L, push_failure(L, EBADMSG, "truncated: it lacks the directory that ends a zip"));
}

const luaL_Reg reader_functions[] = {{"open_tar", open_tar}, {"open_zip", open_zip}, {NULL, NULL}};
