/* Locks. A robust one is a word that names its owner: a thread's id, and a digest of when that
 * thread began, since ids are reused. Taking a free one makes no system call. A waiter opens the
 * owner's thread, and takes the lock over if that has ended. */
#include "os/sync.h"

#include "os/system.h"
#include "os/windows/memory/wait.h"
#include "os/windows/win32.h"

#include <winternl.h>

/* These locks are mostly held for less time than looking at their owner takes. */
#define TRIES_BEFORE_ASKING 128
/* An unlock wakes one waiter and leaves the rest to it. If that one is stopped or killed, nothing
 * wakes them, so each looks again this often. */
#define LONGEST_SLEEP (50 * SHS_MILLISECOND)

_Static_assert(sizeof(SYSTEM_PROCESS_INFORMATION) == 256 && sizeof(SYSTEM_THREADS) == 80,
               "the headers have the kernel's layout");

struct __attribute__((may_alias)) robust {
  _Atomic uint64_t owner; /* 0 when it is free */
  _Atomic uint32_t has_waiters;
};

void shs_os_lock(struct shs_os_lock *lock) {
  AcquireSRWLockExclusive((SRWLOCK *)lock->opaque);
}

bool shs_os_try_lock(struct shs_os_lock *lock) {
  return TryAcquireSRWLockExclusive((SRWLOCK *)lock->opaque);
}

void shs_os_unlock(struct shs_os_lock *lock) {
  ReleaseSRWLockExclusive((SRWLOCK *)lock->opaque);
}

int shs_os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  (void)before, (void)in_parent, (void)in_child;
  return 0;
}

void shs_os_yield(void) {
  SwitchToThread();
}

static uint32_t digest_of(uint64_t time) {
  return (uint32_t)(time ^ time >> 32) | 1;
}

/* 0 if it is unknown. */
static uint32_t birth_of(HANDLE thread) {
  FILETIME born, ended, in_kernel, in_user;
  if (!GetThreadTimes(thread, &born, &ended, &in_kernel, &in_user))
    return 0;
  return digest_of((uint64_t)born.dwHighDateTime << 32 | born.dwLowDateTime);
}

static uint64_t this_thread(void) {
  static _Thread_local uint64_t known;
  if (known == 0)
    known = (uint64_t)birth_of(GetCurrentThread()) << 32 | GetCurrentThreadId();
  return known;
}

static bool may_be(uint64_t owner, uint32_t birth) {
  uint32_t expected = (uint32_t)(owner >> 32);
  return birth == expected || birth == 0 || expected == 0;
}

static bool runs_in(const SYSTEM_PROCESS_INFORMATION *process, uint64_t owner) {
  const SYSTEM_THREADS *threads = (const void *)(process + 1);
  for (ULONG i = 0; i < process->NumberOfThreads; i++) {
    uint64_t born = (uint64_t)threads[i].CreateTime.QuadPart;
    if (HandleToULong(threads[i].ClientId.UniqueThread) == (DWORD)owner)
      return may_be(owner, born != 0 ? digest_of(born) : 0);
  }
  return false;
}

/* A thread that may not be opened is either a protected owner, or a service's that has been given a
 * dead owner's id. The list of all threads tells which, but takes a millisecond or so. */
static bool is_unlisted(uint64_t owner) {
  void *table = NULL;
  if (shs_win32_system_table(SystemProcessInformation, &table) < 0)
    return false;
  const SYSTEM_PROCESS_INFORMATION *process = table;
  bool is_listed;
  while (!(is_listed = runs_in(process, owner)) && process->NextEntryOffset != 0)
    process = (const void *)((const char *)process + process->NextEntryOffset);
  shs_os_free(table);
  return !is_listed;
}

/* Also gives the thread's handle, if it may be opened. */
static bool has_ended(uint64_t owner, struct shs_os_handle *thread) {
  HANDLE opened = OpenThread(SYNCHRONIZE | THREAD_QUERY_LIMITED_INFORMATION, FALSE, (DWORD)owner);
  *thread = shs_win32_handle(opened);
  if (opened == NULL)
    return GetLastError() == ERROR_INVALID_PARAMETER || is_unlisted(owner);
  return !may_be(owner, birth_of(opened)) || WaitForSingleObject(opened, 0) == WAIT_OBJECT_0;
}

void shs_os_robust_init(struct shs_os_robust *lock) {
  *lock = (struct shs_os_robust){{0}};
}

static bool take_from(struct robust *lock, uint64_t owner) {
  return lock->owner == owner &&
         atomic_compare_exchange_strong(&lock->owner, &owner, this_thread());
}

static void sleep_while_held(struct robust *lock, uint64_t owner, struct shs_os_handle thread,
                             int64_t deadline) {
  int64_t until = shs_os_now() + LONGEST_SLEEP;
  lock->has_waiters = true;
  if (lock->owner == owner)
    (void)shs_win32_wait(&lock->has_waiters, true, until < deadline ? until : deadline, thread);
  /* Waking this one lowered the flag, and others may still sleep. */
  lock->has_waiters = true;
}

/* -EAGAIN if it is worth another try. */
static int contend(struct robust *lock, int64_t deadline) {
  uint64_t owner = lock->owner;
  for (int i = 0; owner != 0 && i < TRIES_BEFORE_ASKING; i++, owner = lock->owner)
    shs_os_relax();
  if (owner == 0)
    return take_from(lock, 0) ? 0 : -EAGAIN;
  struct shs_os_handle thread;
  int status = -EAGAIN;
  if (has_ended(owner, &thread))
    status = take_from(lock, owner) ? SHS_OWNER_DIED : -EAGAIN;
  else if (shs_os_now() >= deadline)
    status = take_from(lock, 0) ? 0 : -ETIMEDOUT;
  else
    sleep_while_held(lock, owner, thread, deadline);
  shs_os_handle_close(&thread);
  return status;
}

int shs_os_robust_lock(struct shs_os_robust *lock, int64_t deadline) {
  struct robust *state = (struct robust *)lock->opaque;
  if (take_from(state, 0))
    return 0;
  if (state->owner == this_thread())
    return -EDEADLK;
  int status;
  while ((status = contend(state, deadline)) == -EAGAIN)
    continue;
  return status;
}

int shs_os_robust_unlock(struct shs_os_robust *lock) {
  struct robust *state = (struct robust *)lock->opaque;
  if (state->owner != this_thread())
    return -EPERM;
  state->owner = 0;
  if (state->has_waiters && atomic_exchange(&state->has_waiters, false))
    (void)shs_os_wake(&state->has_waiters, 1);
  return 0;
}
