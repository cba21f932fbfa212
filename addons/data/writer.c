/* Writing a file atomically, either at chosen offsets or as a zip archive. */
#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>

#include "replacement.h"

#define CLASS "shstore.data.writer"

struct writer {
  struct replacement file;
  struct archive *zip;
  uint64_t written; /* by the zip */
  int error;        /* the errno of its first failed write */
  char block[BLOCK_BYTES];
};

static struct writer *check_writer(lua_State *L) {
  struct writer *writer = luaL_checkudata(L, 1, CLASS);
  luaL_argcheck(L, writer->file.fd != 0, 1, "closed");
  return writer;
}

static int push_outcome(lua_State *L, int error) {
  if (error != 0)
    return push_system_failure(L, error, "cannot write");
  lua_pushboolean(L, true);
  return 1;
}

/* writer:at(offset) gives the descriptor, placed there. */
static int place_at(lua_State *L) {
  struct writer *writer = check_writer(L);
  if (lseek(writer->file.fd, (off_t)luaL_checknumber(L, 2), SEEK_SET) < 0)
    return push_outcome(L, errno == EINVAL ? EFBIG : errno);
  lua_pushinteger(L, writer->file.fd);
  return 1;
}

static la_ssize_t write_zip_block(struct archive *zip, void *context, const void *block,
                                  size_t count) {
  (void)zip;
  struct writer *writer = context;
  writer->written += count;
  if (writer->error == 0 && !is_within_file_limit(writer->written))
    writer->error = EFBIG;
  if (writer->error == 0)
    writer->error = write_all(writer->file.fd, block, count);
  return writer->error == 0 ? (la_ssize_t)count : -1;
}

/* Gives 0 or an errno for what a call of libarchive returned. */
static int error_of(struct writer *writer, la_ssize_t status) {
  if (status < 0 && writer->error == 0)
    writer->error = archive_errno(writer->zip) > 0 ? archive_errno(writer->zip) : EIO;
  return writer->error;
}

/* writer:begin_zip(). Its members are stored, as numpy.savez has them. */
static int begin_zip(lua_State *L) {
  struct writer *writer = check_writer(L);
  luaL_argcheck(L, writer->zip == NULL, 1, "a zip already");
  writer->zip = archive_write_new();
  if (writer->zip == NULL)
    return push_outcome(L, ENOMEM);
  locale_t callers = uselocale(utf8_locale());
  int status = archive_write_set_format_zip(writer->zip);
  if (status == ARCHIVE_OK)
    status = archive_write_set_options(writer->zip, "compression=store,hdrcharset=UTF-8");
  uselocale(callers);
  archive_write_set_bytes_per_block(writer->zip, 0);
  if (status == ARCHIVE_OK)
    status = archive_write_open(writer->zip, writer, NULL, write_zip_block, NULL);
  return push_outcome(L, error_of(writer, status));
}

static int write_header(struct writer *writer, const char *name) {
  struct archive_entry *member = archive_entry_new();
  if (member == NULL)
    return ENOMEM;
  locale_t callers = uselocale(utf8_locale());
  archive_entry_set_pathname(member, name);
  archive_entry_set_mode(member, AE_IFREG | 0644);
  int status = archive_write_header(writer->zip, member);
  uselocale(callers);
  archive_entry_free(member);
  return error_of(writer, status);
}

static void pump_member(struct relay *relay, int fd) {
  struct writer *writer = relay->context;
  ssize_t count;
  while (writer->error == 0 && (count = read(fd, writer->block, sizeof writer->block)) != 0) {
    if (count > 0)
      error_of(writer, archive_write_data(writer->zip, writer->block, (size_t)count));
    else if (errno != EINTR)
      writer->error = errno;
  }
}

/* writer:add(name, bytes, fn) gives the results of fn(fd), which writes about so many bytes of the
 * member to that descriptor. */
static int add_member(lua_State *L) {
  struct writer *writer = check_writer(L);
  luaL_argcheck(L, writer->zip != NULL, 1, "not a zip");
  lua_settop(L, 4);
  struct relay relay = {
      .pump = pump_member, .context = writer, .bytes = (uint64_t)luaL_checknumber(L, 3)};
  int error = write_header(writer, luaL_checkstring(L, 2));
  if (error == 0)
    error = relay_run(L, &relay);
  if (error == 0)
    error = writer->error;
  return error != 0 ? push_outcome(L, error) : 3;
}

/* writer:publish() puts the file in place. */
static int publish(lua_State *L) {
  struct writer *writer = check_writer(L);
  int error = writer->zip != NULL ? error_of(writer, archive_write_close(writer->zip)) : 0;
  return push_outcome(L, error != 0 ? error : replacement_commit(&writer->file));
}

static int close_writer(lua_State *L) {
  struct writer *writer = luaL_checkudata(L, 1, CLASS);
  writer->error = ECANCELED; /* freeing an unfinished zip would write its directory */
  archive_write_free(writer->zip);
  writer->zip = NULL;
  replacement_end(&writer->file);
  return 0;
}

/* open_writer(path) */
static int open_writer(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"at", place_at},        {"begin_zip", begin_zip}, {"add", add_member}, {"publish", publish},
      {"close", close_writer}, {"__gc", close_writer},   {NULL, NULL}};
  const char *path = luaL_checkstring(L, 1);
  struct writer *writer = push_object(L, sizeof *writer, CLASS, methods);
  int error = replacement_begin(L, &writer->file, path);
  return error != 0 ? push_outcome(L, error) : 1;
}

const luaL_Reg writer_functions[] = {{"open_writer", open_writer}, {NULL, NULL}};
