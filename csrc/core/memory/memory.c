#include "core/memory.h"

#include "core/base/error.h"
#include "os/system.h"

#define FIRST_BUCKETS 64

static struct shs_memory *first_buckets[FIRST_BUCKETS];
static struct {
  struct shs_memory **buckets;
  size_t size, count;
} known = {first_buckets, FIRST_BUCKETS, 0};

static struct shs_memory **bucket_of(const struct shs_memory_key *key) {
  uint64_t hash = 0;
  for (int i = 0; i < 4; i++)
    hash = hash * UINT64_C(0x9e3779b97f4a7c15) + key->words[i];
  hash *= UINT64_C(0x9e3779b97f4a7c15);
  return &known.buckets[(hash >> 32) & (known.size - 1)];
}

static void link_known(struct shs_memory *memory) {
  struct shs_memory **bucket = bucket_of(&memory->key);
  memory->next_known = *bucket;
  *bucket = memory;
}

static void unlink_known(const struct shs_memory *memory) {
  struct shs_memory **link = bucket_of(&memory->key);
  while (*link != memory)
    link = &(*link)->next_known;
  *link = memory->next_known;
}

/* If the allocation fails, the table keeps its size and only gets slower. */
static void grow_known(void) {
  struct shs_memory **old = known.buckets;
  size_t old_size = known.size;
  struct shs_memory **buckets = shs_os_alloc_zeroed(old_size * 4, sizeof(struct shs_memory *));
  if (buckets == NULL)
    return;
  known.buckets = buckets;
  known.size = old_size * 4;
  for (size_t i = 0; i < old_size; i++) {
    while (old[i] != NULL) {
      struct shs_memory *memory = old[i];
      old[i] = memory->next_known;
      link_known(memory);
    }
  }
  if (old != first_buckets)
    shs_os_free(old);
}

void shs_memory_remember(struct shs_memory *memory, const struct shs_memory_key *key) {
  SHS_ASSERT(shs_process_has_lock());
  if (memory->known)
    unlink_known(memory);
  else if (++known.count > known.size)
    grow_known();
  memory->key = *key;
  memory->known = true;
  link_known(memory);
}

struct shs_memory *shs_memory_find(const struct shs_kind *kind, const struct shs_memory_key *key) {
  SHS_ASSERT(shs_process_has_lock());
  for (struct shs_memory *memory = *bucket_of(key); memory != NULL; memory = memory->next_known)
    if (memory->kind == kind && memcmp(&memory->key, key, sizeof *key) == 0 &&
        shs_memory_try_retain(memory))
      return memory;
  return NULL;
}

struct shs_memory *shs_memory_look_up(const struct shs_kind *kind,
                                      const struct shs_memory_key *key) {
  shs_process_lock();
  struct shs_memory *memory = shs_memory_find(kind, key);
  shs_process_unlock();
  return memory;
}

struct shs_memory *shs_memory_intern(struct shs_memory *fresh, const struct shs_memory_key *key) {
  shs_process_lock();
  struct shs_memory *listed = shs_memory_find(fresh->kind, key);
  if (listed == NULL)
    shs_memory_remember(fresh, key);
  shs_process_unlock();
  if (listed == NULL)
    return fresh;
  shs_memory_release(fresh);
  return listed;
}

void shs_memory_each(const struct shs_kind *kind, void (*visit)(struct shs_memory *, void *),
                     void *context) {
  SHS_ASSERT(shs_process_has_lock());
  for (size_t i = 0; i < known.size; i++)
    for (struct shs_memory *memory = known.buckets[i]; memory != NULL; memory = memory->next_known)
      if (memory->kind == kind)
        visit(memory, context);
}

struct shs_memory *shs_memory_new(const struct shs_kind *kind, void *base, size_t bytes) {
  struct shs_memory *memory = shs_os_alloc(sizeof *memory);
  if (memory == NULL) {
    shs_error_set_system(-ENOMEM, "out of memory: cannot keep track of another storage");
    return NULL;
  }
  /* Copied from a constant, since gcc would clear a literal with a slow string instruction. The
   * strong references together own one weak reference. */
  static const struct shs_memory blank = {.device = SHS_HOST, .strong = 1, .weak = 1};
  memcpy(memory, &blank, sizeof blank);
  memory->base = base;
  memory->bytes = bytes;
  memory->kind = kind;
  return memory;
}

static void unpin(struct shs_memory *memory) {
  if (memory->unpin != NULL)
    memory->unpin(memory);
  memory->unpin = NULL;
}

void shs_memory_destroy(struct shs_memory *memory) {
  SHS_ASSERT(!shs_process_has_lock() && memory->strong == 0);
  if (memory->known) {
    shs_process_lock();
    unlink_known(memory);
    known.count--;
    shs_process_unlock();
  }
  if (shs_memory_is_in_total(memory))
    shs_local_add(memory->total, -(int64_t)memory->bytes);
  if (memory->before_destroy != NULL)
    memory->before_destroy(memory);
  shs_memory_release(memory->companion);
  unpin(memory);
  memory->kind->destroy(memory);
  shs_memory_release_weak(memory);
}

void shs_memory_retain_weak(struct shs_memory *memory) {
  atomic_fetch_add_explicit(&memory->weak, 1, memory_order_relaxed);
}

void shs_memory_release_weak(struct shs_memory *memory) {
  if (atomic_load_explicit(&memory->weak, memory_order_acquire) == 1 ||
      atomic_fetch_sub_explicit(&memory->weak, 1, memory_order_acq_rel) == 1)
    shs_os_free(memory);
}

bool shs_memory_try_retain(struct shs_memory *memory) {
  int64_t strong = atomic_load_explicit(&memory->strong, memory_order_relaxed);
  if (strong != 0 && shs_os_is_single_threaded())
    return shs_memory_retain(memory) != NULL;
  while (strong != 0)
    if (atomic_compare_exchange_weak(&memory->strong, &strong, strong + 1))
      return true;
  return false;
}

uint64_t shs_memory_new_loan(void) {
  static _Atomic int64_t loans;
  return (uint64_t)shs_local_add(&loans, 1) + 1;
}

static void take_place(struct shs_memory *to, const struct shs_memory *from) {
  to->base = from->base;
  to->bytes = from->bytes;
  to->kind = from->kind;
  to->state = from->state;
  to->device = from->device;
  to->key = from->key;
  to->loan = from->loan;
  to->known = from->known;
  to->flags = from->flags;
  if (to->known)
    link_known(to);
  if (to->kind->relist != NULL)
    to->kind->relist(to);
}

void shs_memory_exchange(struct shs_memory *a, struct shs_memory *b) {
  unpin(a);
  unpin(b);
  shs_process_lock();
  if (a->known)
    unlink_known(a);
  if (b->known)
    unlink_known(b);
  struct shs_memory old_a = *a;
  take_place(a, b);
  take_place(b, &old_a);
  shs_process_unlock();
}
