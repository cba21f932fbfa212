#include "core/name/windows/keeper.h"

#include "os/sync.h"
#include "os/system.h"
#include "os/windows/thread.h"

/* It polls, since a holder that dies leaves the count too high, and the event is then never set. */
#define INTERVAL (20 * SHS_MILLISECOND)

/* The thread runs for as long as the list is not empty. */
static struct shs_os_lock lock = SHS_OS_LOCK_INIT;
static struct shs_kept *first;

static bool look_at_all(void) {
  shs_os_lock(&lock);
  for (struct shs_kept **link = &first; *link != NULL;) {
    struct shs_kept *next = (*link)->next;
    if ((*link)->end_if_unwanted(*link))
      *link = next;
    else
      link = &(*link)->next;
  }
  bool has_more = first != NULL;
  shs_os_unlock(&lock);
  return has_more;
}

static void watch(void) {
  do
    (void)shs_os_sleep_until(shs_os_now() + INTERVAL);
  while (look_at_all());
}

int shs_keep(struct shs_kept *kept) {
  shs_os_lock(&lock);
  int status = first == NULL ? shs_win32_run_detached(watch) : 0;
  if (status == 0) {
    kept->next = first;
    first = kept;
  }
  shs_os_unlock(&lock);
  return status;
}
