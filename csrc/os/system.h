/* Private memory, time and facts about the machine. */
#ifndef SHS_OS_SYSTEM_H
#define SHS_OS_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHS_CACHE_LINE 64
#define SHS_MICROSECOND INT64_C(1000)
#define SHS_MILLISECOND INT64_C(1000000)
#define SHS_SECOND INT64_C(1000000000)
/* The deadline of a wait without limit. */
#define SHS_FOREVER INT64_MAX

/* Each gives NULL when memory is out. shs_os_free takes what any of them returned. */
void *shs_os_alloc(size_t bytes);
void *shs_os_alloc_zeroed(size_t count, size_t size);
void *shs_os_alloc_aligned(size_t bytes);
void *shs_os_realloc(void *pointer, size_t bytes);
void shs_os_free(void *pointer);
/* Advice for a large allocation that is about to be filled, which then takes far fewer faults. */
void shs_os_prefer_huge_pages(void *pointer, size_t bytes);

/* Monotonic nanoseconds, comparable between processes. Makes no system call. */
int64_t shs_os_now(void);
/* The time `seconds` from now; SHS_FOREVER when that is beyond the clock. */
static inline int64_t shs_os_deadline(double seconds) {
  /* A century, which leaves the sum far from overflow. NaN also fails this test. */
  if (!(seconds < 3.2e9))
    return SHS_FOREVER;
  return shs_os_now() + (seconds > 0 ? (int64_t)(seconds * (double)SHS_SECOND) : 0);
}
/* Sleeps until `deadline`; -EINTR on a signal. */
int shs_os_sleep_until(int64_t deadline);

/* Unpredictable bits, different in a forked child. */
uint64_t shs_os_random(void);
int32_t shs_os_pid(void);
uint32_t shs_os_uid(void);
size_t shs_os_page_size(void);
/* Copies a variable of the environment, as UTF-8. False if it is unset, empty or too long, or if
 * the process has privileges that whoever set it may lack. */
bool shs_os_trusted_variable(const char *name, char *value, size_t room);

/* The CPUs that this thread may run on. */
int shs_os_cpus_allowed(void);
/* The same, capped by the quota of every control group above this process. */
int shs_os_cpus_usable(void);
/* The machine's memory, capped by the limit of every control group above this process. */
uint64_t shs_os_memory_limit(void);
/* The most descriptors that this process may have open. */
uint64_t shs_os_descriptor_limit(void);

#endif
