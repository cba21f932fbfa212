#include "os/system.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "os/probe.h"
#include "os/windows/win32.h"

#include <bcrypt.h>

/* The C runtime frees aligned memory with a function of its own, and cannot zero it lazily. So
 * every allocation is a plain one, and the byte before what the caller gets says how far back it
 * starts. */
#define LEAD 16
_Static_assert(SHS_CACHE_LINE % LEAD == 0 && LEAD == MEMORY_ALLOCATION_ALIGNMENT,
               "alignment is kept");

static void *hand_out(uint8_t *start, size_t lead) {
  if (start == NULL)
    return NULL;
  SHS_COUNT_ALLOCATIONS(1);
  start[lead - 1] = (uint8_t)lead;
  return start + lead;
}

static size_t lead_of(const void *pointer) {
  return ((const uint8_t *)pointer)[-1];
}

static bool is_too_large(size_t bytes) {
  return bytes > PTRDIFF_MAX - SHS_CACHE_LINE;
}

void *shs_os_alloc(size_t bytes) {
  return SHS_FAULT("malloc") || is_too_large(bytes) ? NULL : hand_out(malloc(LEAD + bytes), LEAD);
}

void *shs_os_alloc_zeroed(size_t count, size_t size) {
  size_t bytes;
  if (SHS_FAULT("calloc") || __builtin_mul_overflow(count, size, &bytes) || is_too_large(bytes))
    return NULL;
  return hand_out(calloc(1, LEAD + bytes), LEAD);
}

void *shs_os_alloc_aligned(size_t bytes) {
  if (SHS_FAULT("posix_memalign") || is_too_large(bytes))
    return NULL;
  uint8_t *start = malloc(SHS_CACHE_LINE + bytes);
  return hand_out(start, SHS_CACHE_LINE - (uintptr_t)start % SHS_CACHE_LINE);
}

void *shs_os_realloc(void *pointer, size_t bytes) {
  if (SHS_FAULT("realloc") || is_too_large(bytes))
    return NULL;
  if (pointer == NULL)
    return hand_out(malloc(LEAD + bytes), LEAD);
  size_t lead = lead_of(pointer);
  uint8_t *start = realloc((uint8_t *)pointer - lead, lead + bytes);
  return start != NULL ? start + lead : NULL;
}

void shs_os_free(void *pointer) {
  if (pointer == NULL)
    return;
  SHS_COUNT_ALLOCATIONS(-1);
  free((uint8_t *)pointer - lead_of(pointer));
}

/* Large pages need a privilege, and cannot be asked for afterwards. */
void shs_os_prefer_huge_pages(void *pointer, size_t bytes) {
  (void)pointer, (void)bytes;
}

int64_t shs_os_now(void) {
  static _Atomic int64_t known_rate;
  LARGE_INTEGER ticks, rate = {.QuadPart = atomic_load_explicit(&known_rate, memory_order_relaxed)};
  if (rate.QuadPart == 0) {
    QueryPerformanceFrequency(&rate);
    atomic_store_explicit(&known_rate, rate.QuadPart, memory_order_relaxed);
  }
  QueryPerformanceCounter(&ticks);
  /* The usual rate, which spares two divisions. */
  if (rate.QuadPart == SHS_SECOND / 100)
    return ticks.QuadPart * 100;
  return ticks.QuadPart / rate.QuadPart * SHS_SECOND +
         ticks.QuadPart % rate.QuadPart * SHS_SECOND / rate.QuadPart;
}

int shs_os_sleep_until(int64_t deadline) {
  /* Sleep counts the ticks of a coarser clock, and may end early by this one. */
  for (DWORD left; (left = shs_win32_milliseconds(deadline)) > 0;) {
    Sleep(left < SHS_WIN32_WAIT_SLICE ? left : SHS_WIN32_WAIT_SLICE);
    if (left > SHS_WIN32_WAIT_SLICE)
      return -EINTR;
  }
  return 0;
}

uint64_t shs_os_random(void) {
  static _Atomic uint64_t calls;
  /* Should the generator fail, this is distinct, though not secret. */
  uint64_t bits =
      ((uint64_t)shs_os_now() ^ (uint64_t)shs_os_pid() << 40) + atomic_fetch_add(&calls, 1);
  (void)BCryptGenRandom(NULL, (UCHAR *)&bits, sizeof bits, BCRYPT_USE_SYSTEM_PREFERRED_RNG);
  return bits;
}

int32_t shs_os_pid(void) {
  return (int32_t)GetCurrentProcessId();
}

/* A digest of the user's SID, for names and messages. Access is decided by the SID itself. */
uint32_t shs_os_uid(void) {
  const uint8_t *sid = shs_win32_user();
  uint32_t digest = UINT32_C(0x811c9dc5);
  for (DWORD i = 0, length = GetLengthSid(shs_win32_user()); i < length; i++)
    digest = (digest ^ sid[i]) * UINT32_C(0x01000193);
  return digest;
}

/* The same on x86-64 and ARM64. */
size_t shs_os_page_size(void) {
  return 4096;
}

bool shs_os_trusted_variable(const char *name, char *value, size_t room) {
  wchar_t wide_name[64], wide[4096];
  if (shs_win32_widen(name, wide_name, ARRAYSIZE(wide_name)) < 0)
    return false;
  DWORD length = GetEnvironmentVariableW(wide_name, wide, ARRAYSIZE(wide));
  return length > 0 && length < ARRAYSIZE(wide) && shs_win32_narrow(wide, value, room) == 0;
}

/* A mask covers one group of at most 64 processors. A process that is not confined within its group
 * may use them all, as its workers are spread over the groups. */
int shs_os_cpus_allowed(void) {
  DWORD_PTR own = 0, all = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &own, &all) && own != all)
    return __builtin_popcountll(own);
  DWORD count = GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
  return count > 0 ? (int)count : 1;
}

/* A container's limits are those of a job object. Its rate is in ten-thousandths of the machine. */
int shs_os_cpus_usable(void) {
  const DWORD capped = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION rate;
  int allowed = shs_os_cpus_allowed();
  if (!QueryInformationJobObject(NULL, JobObjectCpuRateControlInformation, &rate, sizeof rate,
                                 NULL) ||
      rate.ControlFlags != capped)
    return allowed;
  int share = (int)((GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) * rate.CpuRate + 9999) / 10000);
  return share > 0 && share < allowed ? share : allowed;
}

uint64_t shs_os_memory_limit(void) {
  MEMORYSTATUSEX machine = {.dwLength = sizeof machine};
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION job;
  uint64_t limit = GlobalMemoryStatusEx(&machine) ? machine.ullTotalPhys : UINT64_MAX;
  bool is_capped =
      QueryInformationJobObject(NULL, JobObjectExtendedLimitInformation, &job, sizeof job, NULL) &&
      (job.BasicLimitInformation.LimitFlags & JOB_OBJECT_LIMIT_JOB_MEMORY) != 0;
  return is_capped && job.JobMemoryLimit < limit ? job.JobMemoryLimit : limit;
}

uint64_t shs_os_descriptor_limit(void) {
  return UINT64_C(1) << 24;
}
