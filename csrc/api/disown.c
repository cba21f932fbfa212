#include "api/disown.h"

#include <stdlib.h>

#include "api/object.h"
#include "core/heap.h"
#include "core/memory/escrow.h"
#include "core/memory/kinds.h"
#include "os/system.h"

struct memories {
  struct shs_memory **items;
  size_t count, capacity;
  bool is_incomplete;
};

/* Takes a reference, unless a thread of the parent's had just dropped the last one. */
static void add(struct shs_memory *memory, void *context) {
  struct memories *list = context;
  if (list->count == list->capacity) {
    size_t capacity = list->capacity * 2 + 64;
    struct shs_memory **items = shs_os_realloc(list->items, capacity * sizeof(struct shs_memory *));
    list->is_incomplete |= items == NULL;
    if (items == NULL)
      return;
    list->items = items;
    list->capacity = capacity;
  }
  if (shs_memory_try_retain(memory))
    list->items[list->count++] = memory;
}

static int compare_addresses(const void *a, const void *b) {
  uintptr_t first = (uintptr_t) * (void *const *)a, second = (uintptr_t) * (void *const *)b;
  return (first > second) - (first < second);
}

static bool has(const struct memories *sorted, const struct shs_memory *memory) {
  return sorted->count > 0 && bsearch(&memory, sorted->items, sorted->count,
                                      sizeof(struct shs_memory *), compare_addresses) != NULL;
}

/* Other memories may point to this one, so it stays, and only its contents go. */
static int empty(struct shs_memory *memory) {
  struct shs_memory *nothing = NULL;
  int status = shs_memory_wrap(NULL, 0, NULL, NULL, &nothing);
  if (status == 0)
    shs_memory_exchange(memory, nothing);
  shs_memory_release(nothing);
  return status;
}

int shs_api_disown_memories(const struct shs_memory *kept) {
  static const struct shs_kind *const kinds[] = {&shs_fd_kind, &shs_name_kind, &shs_file_kind,
                                                 NULL};
  struct memories shared = {0}, hosts = {0};
  shs_process_lock();
  for (size_t i = 0; kinds[i] != NULL; i++)
    shs_memory_each(kinds[i], add, &shared);
  shs_heap_each_memory(add, &shared);
  shs_api_each_memory(add, &hosts);
  shs_process_unlock();
  if (hosts.count > 0)
    qsort(hosts.items, hosts.count, sizeof(struct shs_memory *), compare_addresses);
  int status = shared.is_incomplete || hosts.is_incomplete ? -ENOMEM : 0;
  for (size_t i = 0; i < shared.count && status == 0; i++)
    if (shared.items[i] != kept && !has(&hosts, shared.items[i]))
      status = empty(shared.items[i]);
  shs_escrow_abandon();
  shs_os_free(shared.items);
  shs_os_free(hosts.items);
  return status;
}
