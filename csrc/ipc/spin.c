#include "ipc/spin.h"

#include "os/sync.h"
#include "os/system.h"

/* Longer than a peer takes to wake on a virtual machine, or to collect a small Lua heap. With a
 * shorter spin, two processes that had once slept would each give up before the other had woken,
 * and so sleep at every turn. */
#define SPIN_TIME (250 * SHS_MICROSECOND)
/* Less than sleeping and waking costs, and enough for a few tiny jobs. */
#define BRIEF_SPIN_TIME (5 * SHS_MICROSECOND)

enum {
  POLLS_PER_CLOCK_READ = 32,
  /* A failure outweighs a success, since it wastes more time than the success saves. */
  DISTRUST_PER_FAILURE = 2,
  /* When every spin fails, only one wait in 512 spins, which wastes half a microsecond a wait on
   * average. */
  MAX_DISTRUST = 11,
};

static bool poll_briefly(bool (*ready)(void *), void *context) {
  for (int i = 0; i < POLLS_PER_CLOCK_READ; i++) {
    if (ready(context))
      return true;
    shs_os_relax();
  }
  return false;
}

static void learn_from_failure(struct shs_spin *spin) {
  int distrust = spin->distrust + DISTRUST_PER_FAILURE;
  spin->distrust = (uint8_t)(distrust < MAX_DISTRUST ? distrust : MAX_DISTRUST);
  spin->skips = (uint16_t)((1U << spin->distrust) >> DISTRUST_PER_FAILURE) - 1;
}

bool shs_spin_until(struct shs_spin *spin, bool (*ready)(void *context), void *context,
                    int64_t deadline) {
  if (spin->skips > 0) {
    spin->skips--;
    return false;
  }
  int64_t give_up = 0;
  while (!poll_briefly(ready, context)) {
    int64_t now = shs_os_now();
    if (now >= deadline)
      return false;
    if (give_up == 0)
      give_up = now + (spin->is_brief ? BRIEF_SPIN_TIME : SPIN_TIME);
    if (now >= give_up) {
      learn_from_failure(spin);
      return false;
    }
  }
  if (spin->distrust > 0)
    spin->distrust--;
  return true;
}
