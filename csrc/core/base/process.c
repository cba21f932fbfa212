#include "core/base/process.h"

#include <stdlib.h>
#include <string.h>

#include "os/sync.h"
#include "os/system.h"

#define DEFAULT_GRACE 60.0

struct shs_usage shs_usage;
_Atomic bool shs_process_is_locked_alone;

static struct shs_os_lock process_lock = SHS_OS_LOCK_INIT;
static struct shs_fork_hooks *fork_hooks;
static _Thread_local bool has_mutex;

static void note_mutex(bool is_held) {
  if (SHSTORE_ASSERTIONS)
    has_mutex = is_held;
}

bool shs_process_has_lock(void) {
  return has_mutex || shs_process_is_locked_alone;
}

void shs_process_lock_mutex(void) {
  shs_os_lock(&process_lock);
  note_mutex(true);
}

bool shs_process_try_lock(void) {
  if (shs_process_is_locked_alone || !shs_os_try_lock(&process_lock))
    return false;
  note_mutex(true);
  return true;
}

void shs_process_unlock_mutex(void) {
  note_mutex(false);
  shs_os_unlock(&process_lock);
}

/* This takes the mutex even in a process with one thread, since another library's fork handler may
 * start a second. */
static void before_fork(void) {
  shs_process_lock_mutex();
  for (struct shs_fork_hooks *hooks = fork_hooks; hooks != NULL; hooks = hooks->next)
    if (hooks->before != NULL)
      hooks->before();
}

static void after_fork_in_parent(void) {
  for (struct shs_fork_hooks *hooks = fork_hooks; hooks != NULL; hooks = hooks->next)
    if (hooks->in_parent != NULL)
      hooks->in_parent();
  shs_process_unlock_mutex();
}

static void after_fork_in_child(void) {
  for (struct shs_fork_hooks *hooks = fork_hooks; hooks != NULL; hooks = hooks->next)
    if (hooks->in_child != NULL)
      hooks->in_child();
  shs_process_unlock_mutex();
}

/* Registered at load, so that the handlers exist before any thread can have the lock. */
__attribute__((constructor)) static void watch_forks(void) {
  (void)shs_os_at_fork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void shs_process_on_fork(struct shs_fork_hooks *hooks) {
  SHS_ASSERT(shs_process_has_lock());
  for (const struct shs_fork_hooks *listed = fork_hooks; listed != NULL; listed = listed->next)
    if (listed == hooks)
      return;
  hooks->next = fork_hooks;
  fork_hooks = hooks;
}

/* Digits with an optional point. Unlike strtod, this does not depend on the host's locale. */
static double parse_seconds(const char *text, double otherwise) {
  char *end = NULL;
  double seconds = (double)strtoull(text, &end, 10), place = 1;
  if (*end == '.')
    for (end++; *end >= '0' && *end <= '9'; end++)
      seconds += (*end - '0') * (place /= 10);
  return end == text || *end != '\0' || strchr(text, '-') != NULL ? otherwise : seconds;
}

int64_t shs_grace(void) {
  const char *text = getenv("SHSTORE_GRACE");
  double seconds = text != NULL ? parse_seconds(text, DEFAULT_GRACE) : DEFAULT_GRACE;
  return (int64_t)((seconds < 1e9 ? seconds : 1e9) * (double)SHS_SECOND);
}
