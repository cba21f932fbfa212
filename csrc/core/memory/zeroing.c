#include "core/memory/zeroing.h"

#include "core/memory/kinds.h"

/* Clears SHS_MEMORY_UNZEROED, and returns whether it was set. */
static bool unmark(struct shs_memory *memory) {
  SHS_ASSERT(shs_process_has_lock());
  return shs_memory_has(memory, SHS_MEMORY_UNZEROED) &&
         (atomic_fetch_and(&memory->flags, ~(uint32_t)SHS_MEMORY_UNZEROED) & SHS_MEMORY_UNZEROED);
}

static void zero_if_marked(struct shs_memory *memory, void *unused) {
  (void)unused;
  if (unmark(memory))
    memset(memory->base, 0, memory->bytes);
}

/* Finishes deferred zeroing. After the fork, parent and child would each zero the memory, and erase
 * what the other had written. */
static void before_fork(void) {
  shs_memory_each(&shs_heap_kind, zero_if_marked, NULL);
}

__attribute__((constructor)) static void watch_forks(void) {
  static struct shs_fork_hooks hooks = {.before = before_fork};
  shs_process_lock();
  shs_process_on_fork(&hooks);
  shs_process_unlock();
}

void shs_zeroing_end(struct shs_memory *memory, bool zero) {
  shs_process_lock();
  bool was_marked = unmark(memory);
  shs_process_unlock();
  if (was_marked && zero)
    memset(memory->base, 0, memory->bytes);
}
