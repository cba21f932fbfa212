/* shstore: typed arrays shared between processes with no copies. This header is the manual of the C
 * interface. It is valid as C11 and as C++, and needs no Lua; shstore_lua.h is for hosts that do.
 *
 *   int64_t shape[] = {1000, 3};
 *   shstore_storage *points;
 *   char handle[SHSTORE_HANDLE_SIZE];
 *   if (shstore_storage_new(SHSTORE_FLOAT32, 2, shape, NULL, &points) < 0 ||
 *       shstore_storage_share(points, NULL, handle, sizeof handle) < 0)
 *     fprintf(stderr, "%s\n", shstore_error_message());
 *
 * Any process of the same user can now open `handle`, from C or from Lua, and sees the same memory.
 *
 * Caveats
 *   - Indices count from 0 here, and from 1 in Lua.
 *   - A handle keeps nothing alive. Hold the storage, or an incref, until the other side has it.
 *   - Nothing orders reads and writes of elements. Use a channel or atomics between the two sides.
 *   - No function is async-signal-safe.
 *
 * Errors
 *   A function that returns int gives 0 or a negative errno, and shstore_error_message then says
 *   what went wrong. A failed call changes nothing, and sets its result pointer to NULL. Such a
 *   function refuses a NULL argument with -EINVAL; one that cannot fail needs a valid object.
 *
 * Ownership
 *   Each object that comes back through a result pointer is yours to release once. Memory lives
 *   until its last storage, view or message has gone, in every process. What a process holds when
 *   it dies, however it dies, is taken back.
 *
 * Threads, signals and fork
 *   Every function may be called from any thread, and on one object from several at once. The one
 *   exception is a share that moves memory: no other thread may be using that memory meanwhile.
 *   The library installs no signal handler, never prints or exits, and waits on through signals.
 *   After fork() the child has its own references to all that the parent had, and each releases its
 *   own. Shared memory stays shared between them.
 */
#ifndef SHSTORE_H
#define SHSTORE_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef _WIN32
#define SHSTORE_API
#else
#define SHSTORE_API __attribute__((visibility("default")))
#endif

/* Codes that Windows' errno.h lacks, with the values that Winsock gives them. */
#ifndef ESTALE
#define EUSERS 10068
#define EDQUOT 10069
#define ESTALE 10070
#endif

#define SHSTORE_VERSION "0.2.0"
#define SHSTORE_MAX_DIMS 8
/* Room for any handle. Those without a file's path are under 500 bytes. */
#define SHSTORE_HANDLE_SIZE 6144
/* Timeouts are in seconds. 0 polls, and this, like any negative one, waits without limit. */
#define SHSTORE_FOREVER (-1.0)

/* The version of the library that is running, which may be newer than SHSTORE_VERSION. */
SHSTORE_API const char *shstore_version(void);
/* Why this thread's last failed call failed. Valid until the thread's next call. */
SHSTORE_API const char *shstore_error_message(void);

/* ---- Element types ---- */

typedef enum shstore_type {
  SHSTORE_INT8,
  SHSTORE_UINT8,
  SHSTORE_INT16,
  SHSTORE_UINT16,
  SHSTORE_INT32,
  SHSTORE_UINT32,
  SHSTORE_INT64,
  SHSTORE_UINT64,
  SHSTORE_FLOAT16,
  SHSTORE_BFLOAT16,
  SHSTORE_FLOAT32,
  SHSTORE_FLOAT64
} shstore_type;

/* "float32" and so on; NULL for a value that is no type. */
SHSTORE_API const char *shstore_type_name(shstore_type type);
/* In bytes; 0 for a value that is no type. */
SHSTORE_API size_t shstore_type_size(shstore_type type);

/* ---- Where memory lives ---- */

typedef enum shstore_method {
  SHSTORE_DEFAULT, /* SHSTORE_NAME if there is a name, and otherwise SHSTORE_HEAP */
  SHSTORE_PRIVATE, /* this process only */
  SHSTORE_WRAPPED, /* the caller's own; only shstore_storage_wrap makes it */
  SHSTORE_HEAP,    /* a recycled block of the shared heap: no system call, descriptor or mapping */
  SHSTORE_FD,      /* an anonymous file of its own */
  SHSTORE_NAME,    /* a POSIX shared-memory object, which any process can open by name */
  SHSTORE_FILE,    /* a mapped file; only shstore_storage_map makes it */
  SHSTORE_CUDA     /* device memory */
} shstore_method;

/* All zeros is the default, and so is a NULL pointer in the place of one. */
typedef struct shstore_options {
  shstore_method method;
  const char *name;   /* for SHSTORE_NAME, which picks one if this is NULL */
  bool persist;       /* the name stays until shstore_unlink */
  bool uninitialized; /* skip the zero fill */
  int device;         /* for SHSTORE_CUDA */
} shstore_options;

/* ---- Storages ---- */

/* A flat, typed, contiguous array with a shape. Its type and shape never change. */
typedef struct shstore_storage shstore_storage;

/* Zero-filled and 64-byte aligned. `shape` has `dims` entries, 1 to SHSTORE_MAX_DIMS; 0 is a valid
 * size. Gives -EEXIST for a name in use, and -ENOMEM or -ENOSPC with the limit that was hit. */
SHSTORE_API int shstore_storage_new(shstore_type type, int dims, const int64_t *shape,
                                    const shstore_options *options, shstore_storage **storage);

/* Borrows the caller's memory. `release`, unless NULL, is called once with `context` when the last
 * storage or view on it has gone: on whichever thread let go of that, perhaps inside a Lua
 * finalizer, and not at all if this call fails. Wrapped memory cannot be shared, and a channel
 * sends a copy of it; a buffer for other processes should come from shstore_storage_new. */
SHSTORE_API int shstore_storage_wrap(shstore_type type, int dims, const int64_t *shape, void *data,
                                     void (*release)(void *context), void *context,
                                     shstore_storage **storage);

typedef enum shstore_map_mode {
  SHSTORE_MAP_READ,
  SHSTORE_MAP_PRIVATE, /* writes stay in this process */
  SHSTORE_MAP_SHARED   /* writes reach the file, which is created or grown to fit the count */
} shstore_map_mode;

/* As a count: all that the file has after the offset. */
#define SHSTORE_MAP_REST (-1)

/* Maps `count` elements of a file, from a byte `offset` that is a multiple of their size. */
SHSTORE_API int shstore_storage_map(shstore_type type, const char *path, shstore_map_mode mode,
                                    uint64_t offset, int64_t count, shstore_storage **storage);
/* The same for an open file. The descriptor stays the caller's. */
SHSTORE_API int shstore_storage_map_fd(shstore_type type, int fd, shstore_map_mode mode,
                                       uint64_t offset, int64_t count, shstore_storage **storage);

/* Opens a handle or a name, waiting up to `timeout` for a name to appear. Gives -ESTALE for a
 * handle whose memory has gone, -ENOENT or -ETIMEDOUT for an absent name, and -EACCES for an issuer
 * that cannot be reached, as in another container. */
SHSTORE_API int shstore_storage_open(const char *handle_or_name, double timeout,
                                     shstore_storage **storage);

/* Adds a reference, and returns the pointer to release later. That is `storage` itself, except for
 * one borrowed from Lua: see shstore_lua.h. */
SHSTORE_API shstore_storage *shstore_storage_retain(shstore_storage *storage);
/* NULL is allowed. */
SHSTORE_API void shstore_storage_release(shstore_storage *storage);

/* The first element; a device pointer for SHSTORE_CUDA. It is valid while the storage is held: once
 * it has been taken, the memory refuses to move. Do not write through a read-only storage. */
SHSTORE_API void *shstore_storage_data(const shstore_storage *storage);
SHSTORE_API shstore_type shstore_storage_type(const shstore_storage *storage);
SHSTORE_API int shstore_storage_dims(const shstore_storage *storage);
/* One entry for each dimension, valid while the storage is held. */
SHSTORE_API const int64_t *shstore_storage_shape(const shstore_storage *storage);
/* The number of elements. */
SHSTORE_API int64_t shstore_storage_count(const shstore_storage *storage);
SHSTORE_API size_t shstore_storage_nbytes(const shstore_storage *storage);
SHSTORE_API bool shstore_storage_is_readonly(const shstore_storage *storage);
/* Never SHSTORE_DEFAULT. */
SHSTORE_API shstore_method shstore_storage_method(const shstore_storage *storage);
/* The CUDA device, or -1 for host memory. */
SHSTORE_API int shstore_storage_device(const shstore_storage *storage);

/* ---- Views: the same memory, which they keep alive ---- */

/* `count` steps along the first dimension, from step `first`; -ERANGE past the end. */
SHSTORE_API int shstore_storage_slice(const shstore_storage *storage, int64_t first, int64_t count,
                                      shstore_storage **view);
/* One step, without that dimension. A one-dimensional storage gives a view of one element. */
SHSTORE_API int shstore_storage_row(const shstore_storage *storage, int64_t row,
                                    shstore_storage **view);
/* The number of elements must stay the same. */
SHSTORE_API int shstore_storage_reshape(const shstore_storage *storage, int dims,
                                        const int64_t *shape, shstore_storage **view);
/* The same bytes as another type. The last dimension takes up a change of element size; where it
 * cannot, the view is flat. */
SHSTORE_API int shstore_storage_reinterpret(const shstore_storage *storage, shstore_type type,
                                            shstore_storage **view);
/* Writing through it is refused, with -EROFS, in every process that it reaches. */
SHSTORE_API int shstore_storage_readonly(const shstore_storage *storage, shstore_storage **view);

/* ---- Elements ---- */

/* -ERANGE if an integer type cannot hold the value. */
SHSTORE_API int shstore_storage_fill(shstore_storage *storage, double value);
/* Equal counts, any two types, host or device. Overlap is safe. Floats round to nearest even;
 * integers truncate, saturate and turn NaN into 0. */
SHSTORE_API int shstore_storage_copy(shstore_storage *to, const shstore_storage *from);
/* to[i] = from[i] * scale + bias, on the host. */
SHSTORE_API int shstore_storage_copy_scaled(shstore_storage *to, const shstore_storage *from,
                                            double scale, double bias);
/* A copy in new memory, made where `options` says. */
SHSTORE_API int shstore_storage_clone(const shstore_storage *storage,
                                      const shstore_options *options, shstore_storage **clone);

/* ---- Sharing ---- */

/* Writes a handle: one line of printable ASCII, ended by a NUL, that carries type, shape and view.
 * -ERANGE if `size` is too small for it; the storage is then shared all the same.
 *
 * With SHSTORE_DEFAULT and no name, the memory keeps its method, and private memory moves to the
 * heap. Another method or name moves it there, and its views follow. A move is refused, with
 * -EBUSY, once the memory has a handle, was sent, or its data pointer was taken. */
SHSTORE_API int shstore_storage_share(shstore_storage *storage, const shstore_options *options,
                                      char *handle, size_t size);

/* A reference that belongs to no process, to keep the memory alive between a sender's release and a
 * receiver's open. Any process may drop it; -EINVAL if there is none. Only the heap and names have
 * such references: elsewhere both calls do nothing. */
SHSTORE_API int shstore_storage_incref(shstore_storage *storage);
SHSTORE_API int shstore_storage_decref(shstore_storage *storage);

/* Removes a name. Those who have it open keep their data. */
SHSTORE_API int shstore_unlink(const char *name);

/* ---- Weak references ---- */

/* It expires when this process's last storage or view on the memory has gone. */
typedef struct shstore_weak shstore_weak;

SHSTORE_API int shstore_weak_new(const shstore_storage *storage, shstore_weak **weak);
/* Gives the storage, or -ESTALE if the reference has expired. */
SHSTORE_API int shstore_weak_lock(const shstore_weak *weak, shstore_storage **storage);
SHSTORE_API bool shstore_weak_expired(const shstore_weak *weak);
/* NULL is allowed. */
SHSTORE_API void shstore_weak_release(shstore_weak *weak);

/* ---- Channels ---- */

/* A bounded queue for many senders and receivers, in any process: Lua's shstore.channel. It does
 * not know its peers, so wait with a timeout if they may all die. */
typedef struct shstore_channel shstore_channel;

/* Some bytes and any number of storages. In Lua a message is one of these:
 *
 *   "bytes"                                 shstore_channel_send_bytes
 *   storage                                 shstore_channel_send_storage
 *   { "bytes", storage, storage, ... }      shstore_channel_send
 *
 * Lua may leave the bytes out of a list, and any shared object may stand in the place of a storage.
 */
typedef struct shstore_message shstore_message;

/* A storage, channel, topic or the like, as something to send. Each kind has a function that gives
 * this pointer, which is valid while that object is held, and is not released. */
typedef struct shstore_object shstore_object;
SHSTORE_API const shstore_object *shstore_storage_object(const shstore_storage *storage);
SHSTORE_API const shstore_object *shstore_channel_object(const shstore_channel *channel);

/* Holds up to `capacity` messages, each of any size. The method is SHSTORE_HEAP or SHSTORE_NAME. */
SHSTORE_API int shstore_channel_new(int64_t capacity, const shstore_options *options,
                                    shstore_channel **channel);
/* These four are as for storages. */
SHSTORE_API int shstore_channel_open(const char *handle_or_name, double timeout,
                                     shstore_channel **channel);
SHSTORE_API int shstore_channel_share(shstore_channel *channel, const shstore_options *options,
                                      char *handle, size_t size);
SHSTORE_API shstore_channel *shstore_channel_retain(shstore_channel *channel);
SHSTORE_API void shstore_channel_release(shstore_channel *channel);

/* Each waits up to `timeout` for room, and gives -ETIMEDOUT, or -EPIPE if the channel is closed.
 * A shared storage goes by reference, and the message holds it, so the sender may release it. A
 * private or wrapped one is copied, as the bytes are. With a `count` of 0, Lua gets a string. */
SHSTORE_API int shstore_channel_send(shstore_channel *channel, const void *bytes, size_t length,
                                     shstore_storage *const storages[], size_t count,
                                     double timeout);
SHSTORE_API int shstore_channel_send_bytes(shstore_channel *channel, const void *bytes,
                                           size_t length, double timeout);
SHSTORE_API int shstore_channel_send_storage(shstore_channel *channel,
                                             const shstore_storage *storage, double timeout);
/* As shstore_channel_send, for objects of any kind, such as a channel to reply on. One object with
 * NULL for `bytes` goes alone, so that Lua gets it instead of a list. */
SHSTORE_API int shstore_channel_send_objects(shstore_channel *channel, const void *bytes,
                                             size_t length, const shstore_object *const objects[],
                                             size_t count, double timeout);
/* Takes the oldest message. Gives -ETIMEDOUT, or -EPIPE once the channel is closed and empty. A
 * message that was taken and cannot be delivered is dropped: -ENOMSG if Lua sent a value of another
 * form, -ESTALE if a storage's memory has gone, or the lack of memory or descriptors to open it. */
SHSTORE_API int shstore_channel_receive(shstore_channel *channel, double timeout,
                                        shstore_message **message);

/* A descriptor for an event loop. It is readable whenever a receive with a timeout of 0 may give
 * something, and stops being so once one has timed out. Do not read or close it: releasing the
 * channel closes it, and so does fork() in the child, which may ask for its own.
 *
 * The first call starts a thread that sleeps until there is a message. Senders pay nothing for a
 * channel that nobody watches. Gives -ENOTSUP on Windows. */
SHSTORE_API int shstore_channel_fd(shstore_channel *channel, int *fd);

/* Ends sending for every process, and wakes all who wait. What is queued can still be received. */
SHSTORE_API void shstore_channel_close(shstore_channel *channel);
/* How many messages are queued. */
SHSTORE_API int64_t shstore_channel_length(const shstore_channel *channel);

/* The bytes, which are not aligned and have no NUL added. Never NULL; `length` may be. */
SHSTORE_API const void *shstore_message_bytes(const shstore_message *message, size_t *length);
/* How many storages and other objects came with them. */
SHSTORE_API size_t shstore_message_count(const shstore_message *message);
/* One of those, or NULL if it is of another kind. Retain it to keep it longer than the message. */
SHSTORE_API shstore_storage *shstore_message_storage(const shstore_message *message, size_t index);
SHSTORE_API shstore_channel *shstore_message_channel(const shstore_message *message, size_t index);
/* NULL is allowed. */
SHSTORE_API void shstore_message_release(shstore_message *message);

/* ---- Topics ---- */

/* The last few messages of some publishers, for any number of readers in any process: Lua's
 * shstore.topic. Reading takes nothing from other readers. */
typedef struct shstore_topic shstore_topic;

/* Keeps the last `keep` messages, each of any size. The method is SHSTORE_HEAP or SHSTORE_NAME. */
SHSTORE_API int shstore_topic_new(int64_t keep, const shstore_options *options,
                                  shstore_topic **topic);
/* These are as for channels. */
SHSTORE_API int shstore_topic_open(const char *handle_or_name, double timeout,
                                   shstore_topic **topic);
SHSTORE_API int shstore_topic_share(shstore_topic *topic, const shstore_options *options,
                                    char *handle, size_t size);
SHSTORE_API shstore_topic *shstore_topic_retain(shstore_topic *topic);
SHSTORE_API void shstore_topic_release(shstore_topic *topic);
SHSTORE_API int shstore_topic_fd(shstore_topic *topic, int *fd);
SHSTORE_API const shstore_object *shstore_topic_object(const shstore_topic *topic);
SHSTORE_API shstore_topic *shstore_message_topic(const shstore_message *message, size_t index);

/* Each adds a message, as a channel's sends do, and never waits for a reader. `number`, unless
 * NULL, gets its number, from 1. Readers see a shared storage itself and not a copy, so publish a
 * new one each time, and do not write to it afterwards. */
SHSTORE_API int shstore_topic_publish(shstore_topic *topic, const void *bytes, size_t length,
                                      const shstore_object *const objects[], size_t count,
                                      uint64_t *number);
SHSTORE_API int shstore_topic_publish_bytes(shstore_topic *topic, const void *bytes, size_t length,
                                            uint64_t *number);
SHSTORE_API int shstore_topic_publish_storage(shstore_topic *topic, const shstore_storage *storage,
                                              uint64_t *number);

/* The newest message, or -ENOENT before the first. It does not change what receive gives next. */
SHSTORE_API int shstore_topic_latest(shstore_topic *topic, shstore_message **message);
/* The oldest kept message that has not been received through this pointer, or -ETIMEDOUT. Open the
 * topic again for a second reader. After -ENOMSG or -ESTALE, as for channels, the next call goes on
 * to the next message. */
SHSTORE_API int shstore_topic_receive(shstore_topic *topic, double timeout,
                                      shstore_message **message);
/* Its number in its topic, where a gap is what was missed; 0 if it came from a channel. */
SHSTORE_API uint64_t shstore_message_number(const shstore_message *message);

/* ---- Lua's values in messages ---- */

/* These calls carry any plain Lua value, for a host that needs more than bytes and a list, such as
 * a binding to another language. A value is a flat list of parts, in which a table is followed by
 * its items, and then by the key and the value of each pair. So { 7, id = storage } is
 *
 *   TABLE of 1 item and 1 pair, INTEGER 7, STRING "id", OBJECT 0
 *
 * Tables nest at most 200 deep. */
typedef enum shstore_value_kind {
  SHSTORE_VALUE_NIL,
  SHSTORE_VALUE_BOOLEAN,
  SHSTORE_VALUE_INTEGER, /* in Lua a whole number up to 2^53 in size, and otherwise an int64_t */
  SHSTORE_VALUE_UINT64,  /* in Lua a uint64_t */
  SHSTORE_VALUE_NUMBER,  /* any other number; a whole one past 2^31 may arrive as an integer */
  SHSTORE_VALUE_STRING,
  SHSTORE_VALUE_OBJECT, /* `index` is among the message's storages and other objects */
  SHSTORE_VALUE_TABLE,
  SHSTORE_VALUE_REPEAT /* the same table again: `index` is that of its part, which is earlier */
} shstore_value_kind;

typedef struct shstore_value {
  shstore_value_kind kind;
  union {
    bool boolean;
    int64_t integer;
    uint64_t uint64;
    double number;
    struct {
      const void *bytes; /* with no NUL added */
      size_t length;
    } string;
    size_t index;
    struct {
      uint32_t items; /* for the keys from 1; Lua may send any of those as a pair instead */
      uint32_t pairs;
    } table;
  } as;
} shstore_value;

/* As the other sends. -EINVAL unless the `count` parts are exactly one value. */
SHSTORE_API int shstore_channel_send_value(shstore_channel *channel, const shstore_value parts[],
                                           size_t count, const shstore_object *const objects[],
                                           size_t object_count, double timeout);
SHSTORE_API int shstore_topic_publish_value(shstore_topic *topic, const shstore_value parts[],
                                            size_t count, const shstore_object *const objects[],
                                            size_t object_count, uint64_t *number);

/* As the other receives. They drop a message that has a function or a module with -EPERM, and one
 * that has a metatable, a registered value or a struct with -ENOMSG. Nothing in it is ever run. */
SHSTORE_API int shstore_channel_receive_value(shstore_channel *channel, double timeout,
                                              shstore_message **message);
SHSTORE_API int shstore_topic_receive_value(shstore_topic *topic, double timeout,
                                            shstore_message **message);
SHSTORE_API int shstore_topic_latest_value(shstore_topic *topic, shstore_message **message);
/* The parts of a message from those three, valid while it is held; NULL for any other message.
 * `count` may be NULL. Pass an object's index to shstore_message_storage and the like. */
SHSTORE_API const shstore_value *shstore_message_value(const shstore_message *message,
                                                       size_t *count);

/* ---- Dictionaries ---- */

/* A hash table of bytes for any processes: Lua's shstore.dict, where keys and values are strings.
 * Each call is atomic, whoever is killed inside it. It never evicts. */
typedef struct shstore_dict shstore_dict;

/* On the heap it grows. By name it has `bytes` of room, or 16 MiB for 0. */
SHSTORE_API int shstore_dict_new(uint64_t bytes, const shstore_options *options,
                                 shstore_dict **dict);
/* These are as for channels. */
SHSTORE_API int shstore_dict_open(const char *handle_or_name, double timeout, shstore_dict **dict);
SHSTORE_API int shstore_dict_share(shstore_dict *dict, const shstore_options *options, char *handle,
                                   size_t size);
SHSTORE_API shstore_dict *shstore_dict_retain(shstore_dict *dict);
SHSTORE_API void shstore_dict_release(shstore_dict *dict);
SHSTORE_API const shstore_object *shstore_dict_object(const shstore_dict *dict);
SHSTORE_API shstore_dict *shstore_message_dict(const shstore_message *message, size_t index);

/* Copies the value to `buffer`, with no NUL added, and sets `length`. If `size` is too small it
 * gives -ERANGE, and still sets `length`. Gives -ENOENT for an absent or expired key, and -ENOMSG
 * for a value that is not a string. */
SHSTORE_API int shstore_dict_get(shstore_dict *dict, const void *key, size_t key_length,
                                 void *buffer, size_t size, size_t *length);
/* The key expires after `ttl` seconds, or never for SHSTORE_FOREVER. Gives -ENOSPC when the
 * dictionary is full. A key has less than 16 MiB, and a value less than 4 GiB. */
SHSTORE_API int shstore_dict_set(shstore_dict *dict, const void *key, size_t key_length,
                                 const void *value, size_t length, double ttl);
/* The same, but -EEXIST if the key is there. */
SHSTORE_API int shstore_dict_add(shstore_dict *dict, const void *key, size_t key_length,
                                 const void *value, size_t length, double ttl);
/* The key need not be there. */
SHSTORE_API int shstore_dict_delete(shstore_dict *dict, const void *key, size_t key_length);
/* Adds `n` to the key's value, which is a number in Lua, and sets `sum` unless that is NULL. An
 * absent key starts from 0 and gets the `ttl`. Gives -ENOSPC, or -EINVAL for any other value. */
SHSTORE_API int shstore_dict_incr(shstore_dict *dict, const void *key, size_t key_length, double n,
                                  double ttl, double *sum);

/* Copies the key that follows `key`, or the first if that is NULL, as get copies a value; -ENOENT
 * at the end. `key` may be in `buffer`, and need not be in the dictionary any more. A walk gives
 * each key that is there throughout exactly once. It passes over Lua's numbers and booleans. */
SHSTORE_API int shstore_dict_next(shstore_dict *dict, const void *key, size_t key_length,
                                  void *buffer, size_t size, size_t *length);
/* How many keys it has, of any kind, without those that have expired. */
SHSTORE_API int shstore_dict_count(shstore_dict *dict, int64_t *count);
SHSTORE_API int shstore_dict_clear(shstore_dict *dict);

/* ---- Mutexes, and waiting on an element ---- */

/* A lock between processes that survives its owner: Lua's shstore.mutex. It belongs to the thread
 * that locked it, and keeps itself alive until that unlocks it. */
typedef struct shstore_mutex shstore_mutex;

/* These are as for channels. */
SHSTORE_API int shstore_mutex_new(const shstore_options *options, shstore_mutex **mutex);
SHSTORE_API int shstore_mutex_open(const char *handle_or_name, double timeout,
                                   shstore_mutex **mutex);
SHSTORE_API int shstore_mutex_share(shstore_mutex *mutex, const shstore_options *options,
                                    char *handle, size_t size);
SHSTORE_API shstore_mutex *shstore_mutex_retain(shstore_mutex *mutex);
SHSTORE_API void shstore_mutex_release(shstore_mutex *mutex);
SHSTORE_API const shstore_object *shstore_mutex_object(const shstore_mutex *mutex);
SHSTORE_API shstore_mutex *shstore_message_mutex(const shstore_message *message, size_t index);

/* Gives -ETIMEDOUT, or -EDEADLK if this thread has it already. `owner_died`, unless NULL, says
 * whether the last owner died holding it, so that what it guards may be half written. */
SHSTORE_API int shstore_mutex_lock(shstore_mutex *mutex, double timeout, bool *owner_died);
/* -EPERM unless this thread has it. */
SHSTORE_API int shstore_mutex_unlock(shstore_mutex *mutex);

/* Sleeps while an element of an int32 or uint32 host storage has the bits of `old`, or gives
 * -ETIMEDOUT. `index` counts elements through all dimensions; -ERANGE past the end. */
SHSTORE_API int shstore_storage_wait(const shstore_storage *storage, int64_t index, uint32_t old,
                                     double timeout);
/* Makes all who wait on the element look at it again. Store the new value atomically first. */
SHSTORE_API int shstore_storage_notify(const shstore_storage *storage, int64_t index);

/* ---- The process ---- */

typedef struct shstore_usage {
  /* Of this process's heap: what any live process or message holds, and what is kept for reuse. */
  uint64_t live_bytes, live_blocks, cached_bytes;
  /* What the library has open in this process. */
  uint64_t mappings, descriptors;
} shstore_usage;

SHSTORE_API int shstore_stats(shstore_usage *usage);
/* Gives cached free memory back to the system. */
SHSTORE_API void shstore_trim(void);

#ifdef __cplusplus
}
#endif

#endif
