/* The heaps that this process is attached to: its own, and those whose blocks it opened. */
#include "core/base/error.h"
#include "core/heap/internal.h"
#include "os/system.h"

/* A heap that is needed again this soon after being let go is worth keeping. */
#define SOON SHS_SECOND

static struct heap *own;
static struct {
  uint64_t id;
  int64_t at;
} last_detached;

/* Records the time of an orderly exit, from which its messages' grace period runs. It only tries
 * the lock, since a signal handler may call exit while this thread has it. */
__attribute__((destructor)) static void note_exit(void) {
  if (!shs_process_try_lock())
    return;
  for (const struct heap *heap = shs_heaps; heap != NULL; heap = heap->next)
    if (heap->seat.number != 0)
      heap->header->seats[heap->seat.number].left_at = shs_os_now();
  shs_process_unlock();
}

static void detach(struct heap *heap) {
  struct heap **link = &shs_heaps;
  while (*link != heap)
    link = &(*link)->next;
  *link = heap->next;
  last_detached.id = heap->id;
  last_detached.at = shs_os_now();
  shs_heap_leave_seat(&heap->seat);
  shs_heap_file_close(heap);
}

static void measure(const struct heap *heap, struct shs_heap_stats *stats) {
  *stats = (struct shs_heap_stats){.limit = heap->header->limit,
                                   .cached_bytes = heap->header->totals.warm};
  for (uint32_t block = 1; block < capacity(heap, RECORDS); block++) {
    const struct record *record = record_at(heap, block);
    if (state_of(record) == RECORD_CACHED) {
      stats->cached_bytes += record->extent.size;
    } else if (state_of(record) == RECORD_LIVE && (record->flags & RECORD_OVERHEAD)) {
      stats->overhead_bytes += record->bytes;
    } else if (state_of(record) == RECORD_LIVE) {
      stats->live_bytes += record->bytes;
      stats->live_blocks++;
    }
  }
  for (uint32_t number = 1; number < heap->header->seats_used; number++)
    stats->processes +=
        heap->header->seats[number].taken && shs_os_liveness_is_held(&heap->region, number);
}

/* A process that has written references stays attached while any block lives, since other processes
 * open the heap through its descriptor. */
static bool is_needed(struct heap *heap) {
  if (heap == own || heap->users > 0)
    return true;
  if (!heap->issued)
    return false;
  shs_heap_sweep_one(heap);
  for (uint32_t block = 1; block < capacity(heap, RECORDS); block++) {
    const struct record *record = record_at(heap, block);
    if (state_of(record) == RECORD_LIVE && !(record->flags & RECORD_OVERHEAD))
      return true;
  }
  return false;
}

static void detach_unneeded(void) {
  for (struct heap *heap = shs_heaps, *next; heap != NULL; heap = next) {
    next = heap->next;
    if (!is_needed(heap))
      detach(heap);
  }
}

static void enrol(struct heap *heap) {
  shs_process_on_fork(&shs_heap_fork_hooks);
  heap->lingers = heap->id == last_detached.id && shs_os_now() < last_detached.at + SOON;
  heap->next = shs_heaps;
  shs_heaps = heap;
}

void shs_heap_detach_if_unwanted(struct heap *heap) {
  if (heap != own && !heap->issued && !heap->lingers)
    detach(heap);
}

int shs_heap_enter_own(struct heap **heap) {
  if (own == NULL) {
    struct heap *made = NULL;
    int status = shs_heap_file_create(&made);
    if (status < 0)
      return status;
    enrol(made);
    own = made;
  }
  return shs_heap_enter_known(own, heap);
}

void shs_heap_own_if_none(struct heap *heap) {
  if (own == NULL)
    own = heap;
}

void shs_heap_disown(void) {
  own = NULL;
}

static bool is_unreachable(int status) {
  return status == -ESTALE || status == -EACCES || status == -EPERM;
}

/* After a failure to open the heap through the issuer: whether it has really closed the heap or
 * ended, rather than being hidden from this process. */
static bool has_let_go(const struct heap_address *address, int status) {
  if (status != -ESTALE)
    return shs_os_issuer_is_gone(&address->issuer);
  return !shs_os_issuer_hides(&address->issuer, address->issuer_fd);
}

static int open_region(const struct heap_address *address, struct shs_os_region *region) {
  char label[HEAP_LABEL_ROOM];
  shs_heap_label(label, address->id);
  int32_t pid = address->issuer.pid;
  int status = shs_os_region_attach(label, pid, address->issuer_fd, region);
  if (status == 0)
    return 0;
  int second = shs_os_region_attach(label, address->creator_pid, address->creator_fd, region);
  if (second == 0)
    return 0;
  if (!is_unreachable(status) || !is_unreachable(second))
    return shs_fail_system(is_unreachable(second) ? status : second,
                           "cannot open the heap of process %d", pid);
  if (has_let_go(address, status))
    return shs_fail(ESTALE, "the storage is gone with the process that shared it (%d)", pid);
  return shs_fail(EACCES,
                  "the heap of process %d cannot be reached from here (it is another user's, in "
                  "another container, or has changed its user); share the storage by name instead",
                  pid);
}

int shs_heap_enter(const struct heap_address *address, struct heap **heap) {
  for (struct heap *known = shs_heaps; known != NULL; known = known->next)
    if (known->id == address->id)
      return shs_heap_enter_known(known, heap);
  detach_unneeded();
  struct heap *opened = NULL;
  struct shs_os_region region;
  int status = open_region(address, &region);
  if (status < 0 || (status = shs_heap_file_open(&region, &opened)) < 0)
    return status;
  enrol(opened);
  return shs_heap_enter_known(opened, heap);
}

int shs_heap_enter_inherited(struct shs_os_handle handle, struct heap **heap) {
  struct heap *opened = NULL;
  struct shs_os_region region;
  int status = shs_os_region_adopt(handle, &region);
  if (status < 0)
    return shs_fail_system(status, "cannot measure a heap");
  status = shs_heap_file_open(&region, &opened);
  if (status < 0)
    return status;
  enrol(opened);
  own = opened;
  return shs_heap_enter_known(opened, heap);
}

static bool sweep_all(void) {
  bool is_done = true;
  for (struct heap *heap = shs_heaps; heap != NULL; heap = heap->next) {
    int status = shs_heap_prepare(heap);
    is_done &= status == 0 ? shs_heap_sweep_one(heap) : status != -EAGAIN;
  }
  return is_done;
}

bool shs_heap_sweep(void) {
  shs_process_lock();
  bool is_done = sweep_all();
  shs_process_unlock();
  return is_done;
}

int shs_heap_stats(struct shs_heap_stats *stats) {
  *stats = (struct shs_heap_stats){0};
  shs_process_lock();
  detach_unneeded();
  sweep_all();
  int status = own != NULL ? shs_heap_prepare(own) : 0;
  if (own != NULL && status == 0)
    measure(own, stats);
  shs_process_unlock();
  return status;
}

int shs_heap_inspect(struct shs_os_region *region, struct shs_heap_stats *stats) {
  struct heap *heap = NULL;
  int status = shs_heap_file_open(region, &heap);
  if (status < 0)
    return status;
  measure(heap, stats);
  shs_heap_file_close(heap);
  return 0;
}

uint64_t shs_heap_limit(void) {
  static uint64_t expected;
  uint64_t warm_limit;
  shs_process_lock();
  if (own == NULL && expected == 0)
    (void)shs_heap_read_limit(&expected, &warm_limit);
  uint64_t limit = own != NULL ? own->header->limit : expected;
  shs_process_unlock();
  return limit;
}

void shs_heap_keep_warm(uint64_t bytes) {
  shs_process_lock();
  uint64_t kept = own != NULL ? own->header->warm_limit : bytes;
  while (kept < bytes && !atomic_compare_exchange_weak(&own->header->warm_limit, &kept, bytes)) {
  }
  shs_process_unlock();
}

void shs_heap_trim(void) {
  (void)shs_heap_end_idle_anchors();
  shs_process_lock();
  detach_unneeded();
  for (struct heap *heap = shs_heaps; heap != NULL; heap = heap->next) {
    if (shs_heap_prepare(heap) == 0) {
      shs_heap_sweep_one(heap);
      shs_heap_empty_caches(heap);
      shs_heap_cool(heap);
    }
    shs_heap_unmap_idle_windows(heap);
  }
  shs_process_unlock();
}
