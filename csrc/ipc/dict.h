/* A hash table for many processes, any of which may die at any moment. A dictionary is a storage of
 * content SHS_DICT. Every call is thread-safe, and happens whole or not at all.
 *
 * Each waits for the dictionary's lock without limit, but gives -EINTR when its caller should look
 * for signals. Any of them gives -EBADMSG for a damaged table, or the failure to map a table that
 * another process has grown. The everyday outcomes -ENOENT, -EEXIST and -ERANGE set no message. */
#ifndef SHS_IPC_DICT_H
#define SHS_IPC_DICT_H

#include "core/message/incoming.h"
#include "os/system.h"

#define SHS_DICT_DEFAULT_BYTES (INT64_C(16) << 20)
#define SHS_DICT_MAX_BYTES (INT64_C(32) << 30)
#define SHS_DICT_MAX_KEY ((1 << 24) - 1)
#define SHS_DICT_MAX_VALUE UINT32_MAX
/* What to say for -EEXIST. */
#define SHS_DICT_KEY_EXISTS "the dictionary already has that key"

/* The numbers are stored. A key is a string, a number or a boolean. */
enum shs_datum_kind {
  SHS_DATUM_NIL,
  SHS_DATUM_STRING,
  SHS_DATUM_NUMBER,  /* a double; as a key, neither NaN nor -0 */
  SHS_DATUM_BOOLEAN, /* one byte, 0 or 1 */
  SHS_DATUM_MESSAGE, /* any other value, encoded */
};

/* A key or a value. `bytes` is never NULL. */
struct shs_datum {
  enum shs_datum_kind kind;
  const void *bytes;
  size_t length;
};

/* Where a key or a value is copied to. A call sets `kind` and `length` even when it gives -ERANGE,
 * which says that `room` was too small. */
struct shs_datum_copy {
  void *bytes;
  size_t room;
  /* If set, a message's storages are opened into this empty one, which the caller then aborts. If
   * not, a message is not copied. */
  struct shs_incoming *message;
  /* Any other value is not copied, and any other key is passed over. */
  bool only_string;
  enum shs_datum_kind kind;
  size_t length;
};

struct shs_dict_write {
  struct shs_datum key, value; /* a nil value deletes */
  int64_t expires;             /* a time of shs_os_now, or SHS_FOREVER */
  bool only_if_absent;
  /* The value is a message with holds for SHS_KEEPER_PROCESS. Success takes them over. */
  bool has_holds;
};

/* The placement's method is SHS_HEAP or SHS_NAME. `bytes` is the room that it has by name, now or
 * after a move. */
int shs_dict_create(const struct shs_placement *placement, int64_t bytes, struct shs_storage *dict);

/* -ENOENT for an absent or expired key. */
int shs_dict_get(const struct shs_storage *dict, const struct shs_datum *key,
                 struct shs_datum_copy *value);
/* -ENOSPC when it is full or the heap is, and -EEXIST for `only_if_absent`. */
int shs_dict_set(const struct shs_storage *dict, const struct shs_dict_write *write);
/* Adds `*number` to a key's, and leaves the sum there. An absent key starts from 0 and gets
 * `expires`. Gives -ENOSPC, or -EINVAL if the value is no number. */
int shs_dict_incr(const struct shs_storage *dict, const struct shs_datum *key, double *number,
                  int64_t expires);

/* The entry that follows `after`, which need not be there; the first if that is NULL. The order of
 * two keys never changes. Gives -ENOENT at the end. `value` may be NULL, and
 * `after` may lie in the room of `key`. */
int shs_dict_next(const struct shs_storage *dict, const struct shs_datum *after,
                  struct shs_datum_copy *key, struct shs_datum_copy *value);
/* Removes what has expired, and counts the rest. */
int shs_dict_count(const struct shs_storage *dict, int64_t *count);
int shs_dict_clear(const struct shs_storage *dict);

#endif
