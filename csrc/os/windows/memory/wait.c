/* Sleeping on a word that other processes share, which WaitOnAddress cannot do.
 *
 * A user's processes share one table of sleepers. An entry is a single word: a hash of the awaited
 * word's place, and the sleeper's thread id. While it sleeps, the thread has an event that is named
 * by that id. A sleeper adds its entry and then reads the word. A waker has changed the word, and
 * then takes out the entries that match and sets their events. So one always sees the other.
 *
 * No lock is involved. A dead sleeper's event is gone, which tells that its entry can go too. A
 * waker that dies half way only delays a sleeper until the end of its slice. */
#include "os/windows/memory/wait.h"

#include <inttypes.h>
#include <stdio.h>

#include "os/probe.h"
#include "os/sync.h"
#include "os/system.h"
#include "os/windows/memory/named.h"
#include "os/windows/memory/views.h"
#include "os/windows/win32.h"

#define BUCKETS 64
/* More than a pool's workers, who may all wait for one channel. */
#define BUCKET_ROOM 2047
#define NAME_ROOM 48

struct bucket {
  _Atomic uint64_t used; /* one past the highest entry ever taken */
  _Atomic uint64_t sleepers[BUCKET_ROOM];
};

static struct bucket *open_table(void) {
  char name[NAME_ROOM];
  struct shs_os_handle section;
  void *table = NULL;
  (void)snprintf(name, sizeof name, "shstore-sleepers-v1-%08" PRIx32, shs_os_uid());
  size_t bytes = BUCKETS * sizeof(struct bucket);
  int status = shs_win32_section_create(name, bytes, true, &section);
  if (status == -EEXIST)
    status = shs_win32_section_open(name, &section);
  /* The handle stays open, to keep the name. */
  if (status == 0 &&
      shs_win32_map_view(section, (struct shs_win32_place){0}, bytes, SHS_MAP_SHARED, &table) < 0)
    shs_os_handle_close(&section);
  return table;
}

/* NULL if it cannot be had just now. */
static struct bucket *get_table(void) {
  static struct bucket *_Atomic table;
  static SRWLOCK lock = SRWLOCK_INIT;
  if (table == NULL) {
    AcquireSRWLockExclusive(&lock);
    if (table == NULL)
      table = open_table();
    ReleaseSRWLockExclusive(&lock);
  }
  return table;
}

/* At load, so that no later shortage makes this process unable to wake others. */
__attribute__((constructor)) static void open_table_early(void) {
  (void)get_table();
}

/* Gives the word's bucket, or NULL, and the upper half of its sleepers' entries. */
static struct bucket *find_bucket(const _Atomic uint32_t *word, uint32_t *key) {
  const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
  struct shs_win32_place place = shs_win32_place_of((const void *)word);
  uint64_t hash = place.object * odd + place.offset;
  hash = (hash ^ hash >> 32) * odd;
  hash = (hash ^ hash >> 32) * odd;
  struct bucket *table = get_table();
  *key = (uint32_t)(hash >> 26);
  return table != NULL ? &table[(hash >> 58) % BUCKETS] : NULL;
}

static const char *event_name(uint64_t entry, char name[static NAME_ROOM]) {
  (void)snprintf(name, NAME_ROOM, "shstore-sleeper-%" PRIu32, (uint32_t)entry);
  return name;
}

static bool take_out(_Atomic uint64_t *slot, uint64_t entry) {
  return atomic_compare_exchange_strong(slot, &entry, 0);
}

/* False if the sleeper has left, or is dead. */
static bool rouse(uint64_t entry) {
  char name[NAME_ROOM];
  struct shs_os_handle event;
  if (shs_win32_event_open(event_name(entry, name), &event) < 0)
    return false;
  shs_win32_event_set(event);
  shs_os_handle_close(&event);
  return true;
}

static _Atomic uint64_t *add_entry(struct bucket *bucket, uint64_t entry) {
  for (uint64_t i = 0; i < BUCKET_ROOM; i++) {
    uint64_t used = bucket->used, nobody = 0;
    while (used <= i && !atomic_compare_exchange_weak(&bucket->used, &used, i + 1))
      continue;
    if (bucket->sleepers[i] == 0 &&
        atomic_compare_exchange_strong(&bucket->sleepers[i], &nobody, entry))
      return &bucket->sleepers[i];
  }
  return NULL;
}

/* Clears a full bucket of the dead. The living take it for a spurious wake-up, and come back. */
static void empty(struct bucket *bucket) {
  for (size_t i = 0; i < BUCKET_ROOM; i++) {
    uint64_t entry = bucket->sleepers[i];
    if (entry != 0 && take_out(&bucket->sleepers[i], entry))
      (void)rouse(entry);
  }
}

static int sleep_on(struct shs_os_handle event, struct shs_os_handle other, int64_t deadline) {
  HANDLE awaited[] = {shs_win32_of(event), shs_win32_of(other)};
  DWORD left = shs_win32_milliseconds(deadline);
  if (WaitForMultipleObjects(shs_os_handle_is_set(other) ? 2 : 1, awaited, FALSE,
                             left < SHS_WIN32_WAIT_SLICE ? left : SHS_WIN32_WAIT_SLICE) !=
      WAIT_TIMEOUT)
    return 0;
  /* A wait counts the ticks of a coarser clock, and may end early by this one. */
  return shs_os_now() >= deadline ? -ETIMEDOUT : left > SHS_WIN32_WAIT_SLICE ? -EINTR : 0;
}

/* Without an entry or an event, the caller is left to poll. */
static int pause_instead(int64_t deadline) {
  Sleep(1);
  return shs_os_now() >= deadline ? -ETIMEDOUT : -EINTR;
}

int shs_win32_wait(_Atomic uint32_t *word, uint32_t expected, int64_t deadline,
                   struct shs_os_handle other) {
  if (*word != expected)
    return 0;
  if (shs_os_now() >= deadline)
    return -ETIMEDOUT;
  uint32_t key;
  struct bucket *bucket = find_bucket(word, &key);
  uint64_t entry = (uint64_t)key << 32 | GetCurrentThreadId();
  char name[NAME_ROOM];
  struct shs_os_handle event;
  if (bucket == NULL || SHS_FAULT("CreateEvent") ||
      shs_win32_event_create(event_name(entry, name), &event) < 0)
    return pause_instead(deadline);
  _Atomic uint64_t *slot = add_entry(bucket, entry);
  int status = 0;
  if (slot == NULL)
    empty(bucket);
  else if (*word == expected)
    status = sleep_on(event, other, deadline);
  /* A waker that took the entry has counted this thread as woken. */
  if (slot != NULL && !take_out(slot, entry))
    status = 0;
  shs_os_handle_close(&event);
  return slot != NULL ? status : pause_instead(deadline);
}

int shs_os_wait(_Atomic uint32_t *word, uint32_t expected, int64_t deadline) {
  return shs_win32_wait(word, expected, deadline, SHS_NO_HANDLE);
}

int shs_os_wake(_Atomic uint32_t *word, int sleepers) {
  uint32_t key;
  struct bucket *bucket = find_bucket(word, &key);
  int woken = 0;
  atomic_thread_fence(memory_order_seq_cst);
  uint64_t used = bucket != NULL ? bucket->used : 0;
  for (uint64_t i = 0; i < used && i < BUCKET_ROOM && woken < sleepers; i++) {
    uint64_t entry = bucket->sleepers[i];
    if (entry != 0 && entry >> 32 == key && take_out(&bucket->sleepers[i], entry))
      woken += rouse(entry);
  }
  return woken;
}

void shs_os_clear_and_wake(_Atomic uint32_t *word, uint32_t bits) {
  atomic_fetch_and(word, ~bits);
  (void)shs_os_wake(word, INT32_MAX);
}
