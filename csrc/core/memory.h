/* A memory is one reference-counted region of this process. Its kind says where the bytes live and
 * how another process reaches them. Storages are views of memories. */
#ifndef SHS_CORE_MEMORY_H
#define SHS_CORE_MEMORY_H

#include <stdatomic.h>

#include "core/base/bytes.h"
#include "core/base/process.h"
#include "core/types.h"

#define SHS_HOST (-1)

/* The numbers are stored in handles and messages. */
enum shs_method {
  SHS_PRIVATE,
  SHS_WRAPPED,
  SHS_HEAP,
  SHS_FD,
  SHS_NAME,
  SHS_FILE,
  SHS_CUDA,
  SHS_METHOD_COUNT
};

enum shs_memory_flag {
  /* Another process may know of it: see shs_memory_is_published. */
  SHS_MEMORY_PUBLISHED = 1,
  /* A raw pointer to it was given out. */
  SHS_MEMORY_EXPOSED = 2,
  /* Its pages cannot be written. */
  SHS_MEMORY_READONLY = 4,
  /* It maps a file of the caller's, so it cannot be resized. */
  SHS_MEMORY_MAPPING = 8,
  /* One reference to it was written, which may yet be withdrawn. A second one publishes it. */
  SHS_MEMORY_REFERRED = 16,
  /* It is to read as zeros, but has not been zeroed yet: see zeroing.h. */
  SHS_MEMORY_UNZEROED = 32,
  /* A thread of this process waits on it for an event loop or a select, so it cannot move. */
  SHS_MEMORY_WATCHED = 64,
};

/* Where new memory is to be made. */
struct shs_placement {
  enum shs_method method;
  int device;       /* for SHS_CUDA */
  const char *name; /* for SHS_NAME; NULL picks one */
  bool persist;
  bool zero;
  bool zero_later; /* a kind may mark the memory SHS_MEMORY_UNZEROED instead of zeroing it */
  /* If set, the memory starts as a copy of these host bytes. A name appears only after that. */
  const void *contents;
  /* If set, a name opens as this, and not as the whole memory. */
  const struct shs_view *view;
};

/* Who keeps a memory alive while a reference to it travels. A *hold* is one such claim on it. */
enum shs_keeper {
  /* Nobody: a handle, or a message whose sender keeps the memory until it is answered. */
  SHS_KEEPER_NONE,
  /* The message, until the grace period after this process's death. */
  SHS_KEEPER_MESSAGE,
  /* The message, until this process dies: it is not queued yet, or was just taken off a queue. */
  SHS_KEEPER_PROCESS,
  /* The message, for as long as `queue` lives. Where the kind cannot tie the two together, as for
   * a queue on another heap, this is SHS_KEEPER_MESSAGE. */
  SHS_KEEPER_QUEUE,
};

/* Descriptors that travel beside a message. The list owns none of them. */
struct shs_descriptors {
  int *fds;
  size_t count, capacity;
};

/* Who is responsible for a message's holds, and how its memories are to be referred to. */
struct shs_custody {
  enum shs_keeper keeper;
  struct shs_memory *queue;
  /* Tells a queue's messages apart, so that it can drop one that a dead sender left unfinished. */
  uint32_t tag;
  /* If set, a memory that is a descriptor appends it here, and takes no other hold. */
  struct shs_descriptors *descriptors;
  /* For a reply. The memories that came with the request are marked with one `loan` number, and the
   * requester keeps them until it has read the reply. If this is that number, a kind need take no
   * hold on them. 0 for none. */
  uint64_t loan;
};

struct shs_memory;

/* Access to device memory, whose pointers the host cannot follow. Each call has finished when it
 * returns. */
struct shs_device_ops {
  /* Either side may be host memory, whose memory argument is then NULL. Overlap is safe. */
  int (*copy)(struct shs_memory *to_memory, void *to, struct shs_memory *from_memory,
              const void *from, size_t bytes);
  int (*fill)(struct shs_memory *memory, void *to, const void *element, size_t size, size_t count);
};

/* Every operation but `destroy` may be NULL. A reference is untrusted when it is read back. */
struct shs_kind {
  enum shs_method method;
  int (*create)(const struct shs_placement *placement, const struct shs_layout *layout,
                size_t bytes, struct shs_memory **memory);
  /* Lets go of the bytes and of `state`, but not of the shs_memory. The process lock is free. */
  void (*destroy)(struct shs_memory *memory);
  /* For a kind that lists its memories itself: `state` has moved here. The process lock is held. */
  void (*relist)(struct shs_memory *memory);
  /* Writes a reference, and takes the single-use hold that `custody` asks for. */
  int (*refer)(struct shs_memory *memory, const struct shs_custody *custody,
               struct shs_writer *reference);
  /* Gives a counted reference to the memory. Only success uses up the hold. */
  int (*resolve)(struct shs_reader *reference, const struct shs_descriptors *descriptors,
                 struct shs_memory **memory);
  /* The same, but leaves the hold for `discard`: a message that fails later can be tried again. */
  int (*peek)(struct shs_reader *reference, const struct shs_descriptors *descriptors,
              struct shs_memory **memory);
  /* Drops the hold, if it is still there. */
  void (*discard)(struct shs_reader *reference);
  /* Hands the hold to another keeper. The reference stays valid as it is. */
  void (*transfer)(struct shs_reader *reference, const struct shs_custody *custody);
  /* Adds 1 or -1 to the references that belong to no process; -EINVAL below zero. */
  int (*count)(struct shs_memory *memory, int change);
  /* For a queue that is not on a heap: a heap block that lives exactly as long, or NULL. Holds on
   * that heap can then be tied to the queue. */
  struct shs_memory *(*companion)(const struct shs_memory *queue);
  const struct shs_device_ops *device;
};

/* What makes two memories the same one, such as a device and an inode. */
struct shs_memory_key {
  uint64_t words[4];
};

struct shs_memory {
  /* Compiled Lua code reads these three, so they come first. */
  char *base; /* never NULL */
  int device;
  _Atomic uint32_t flags;

  size_t bytes;
  const struct shs_kind *kind;
  /* The kind's own. It must not point back here, since shs_memory_exchange moves it. */
  union {
    void *pointer;
    uint64_t words[4];
  } state;
  bool known; /* listed under `key` */
  struct shs_memory_key key;
  struct shs_memory *next_known;
  /* If set, runs once before the bytes go or move, to undo page-locking. */
  void (*unpin)(struct shs_memory *memory);
  _Atomic int64_t strong, weak;
  _Atomic int64_t *_Atomic total; /* see shs_memory_add_to_total */
  uint64_t loan;                  /* see shs_custody */
  /* If set, runs when the last reference has gone and the bytes are still there. */
  void (*_Atomic before_destroy)(struct shs_memory *memory);
  /* If set, a counted reference that its content keeps in this process, and that goes with it. */
  struct shs_memory *companion;
};

/* For kinds: a host memory with one reference and empty state; NULL, with a message, on failure. */
struct shs_memory *shs_memory_new(const struct shs_kind *kind, void *base, size_t bytes);

static inline struct shs_memory *shs_memory_retain(struct shs_memory *memory) {
  SHS_ASSERT(memory->strong > 0);
  shs_local_add(&memory->strong, 1);
  return memory;
}

void shs_memory_destroy(struct shs_memory *memory);
/* NULL is allowed. Call it without the process lock. */
static inline void shs_memory_release(struct shs_memory *memory) {
  SHS_ASSERT(memory == NULL || memory->strong > 0);
  if (memory != NULL && shs_local_add(&memory->strong, -1) == 1)
    shs_memory_destroy(memory);
}

/* A weak reference keeps the shs_memory but not its bytes. */
void shs_memory_retain_weak(struct shs_memory *memory);
void shs_memory_release_weak(struct shs_memory *memory);
/* Takes a reference, unless the last one has gone. */
bool shs_memory_try_retain(struct shs_memory *memory);

static inline bool shs_memory_has(const struct shs_memory *memory, uint32_t flags) {
  return (atomic_load_explicit(&memory->flags, memory_order_relaxed) & flags) != 0;
}

static inline void shs_memory_mark(struct shs_memory *memory, uint32_t flag) {
  if (!shs_memory_has(memory, flag))
    shs_local_or(&memory->flags, flag);
}

static inline bool shs_memory_is_in_total(const struct shs_memory *memory) {
  return atomic_load_explicit(&memory->total, memory_order_relaxed) != NULL;
}

/* Adds its bytes to a counter, from which its destruction subtracts them. A memory is in at most
 * one total: this gives false, and does nothing, if it is in one already. */
static inline bool shs_memory_add_to_total(struct shs_memory *memory, _Atomic int64_t *total) {
  _Atomic int64_t *none = NULL;
  if (shs_memory_is_in_total(memory))
    return false;
  if (shs_os_is_single_threaded())
    atomic_store_explicit(&memory->total, total, memory_order_relaxed);
  else if (!atomic_compare_exchange_strong(&memory->total, &none, total))
    return false;
  shs_local_add(total, (int64_t)memory->bytes);
  return true;
}

/* Whether another process may know of it, by a name, a handle or a message, so it cannot move. */
static inline bool shs_memory_is_published(const struct shs_memory *memory) {
  return shs_memory_has(memory, SHS_MEMORY_PUBLISHED | SHS_MEMORY_REFERRED);
}

/* A number for `loan` that no memory of this process has yet. */
uint64_t shs_memory_new_loan(void);

/* Swaps the bytes, kind and key of two memories, so that the views of `a` follow a move. */
void shs_memory_exchange(struct shs_memory *a, struct shs_memory *b);

/* The known memories are the shared ones that this process has, listed so that none is mapped
 * twice. The heap has a list of its own. These three run under the process lock. `find` gives a
 * counted reference or NULL. */
struct shs_memory *shs_memory_find(const struct shs_kind *kind, const struct shs_memory_key *key);
void shs_memory_remember(struct shs_memory *memory, const struct shs_memory_key *key);
void shs_memory_each(const struct shs_kind *kind, void (*visit)(struct shs_memory *, void *),
                     void *context);
/* These two take the lock themselves. `intern` lists a new memory and returns it. If another thread
 * has listed the same one meanwhile, it releases the new one and returns that. */
struct shs_memory *shs_memory_look_up(const struct shs_kind *kind,
                                      const struct shs_memory_key *key);
struct shs_memory *shs_memory_intern(struct shs_memory *fresh, const struct shs_memory_key *key);

#endif
