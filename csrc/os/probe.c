#include "os/probe.h"

#ifdef SHSTORE_PROBES
#include <stdlib.h>
#include <string.h>

#include "os/system.h"

static struct shs_probe *_Atomic armed_plan;
static enum shs_probe_reach armed_reach;
static int32_t armed_by;

void shstore_probe_arm(struct shs_probe *plan, enum shs_probe_reach reach) {
  armed_reach = reach;
  armed_by = shs_os_pid();
  armed_plan = plan;
}

__attribute__((constructor)) static void arm_from_environment(void) {
  const char *path = getenv("SHSTORE_PROBE");
  struct shs_probe *plan = path != NULL ? shs_probe_map_plan(path) : NULL;
  if (plan != NULL)
    shstore_probe_arm(plan, SHS_PROBE_FAMILY);
}

static void note_passing(struct shs_probe *plan, const char *name) {
  for (int i = 0; i < plan->passed_count && i < SHS_PROBE_NAMES; i++)
    if (strcmp(plan->passed[i], name) == 0)
      return;
  int slot = atomic_fetch_add(&plan->passed_count, 1);
  if (slot < SHS_PROBE_NAMES)
    memcpy(plan->passed[slot], name, strnlen(name, sizeof plan->passed[slot] - 1));
}

/* Counts `name` against the plan, and says whether this is the moment. */
static bool is_due(struct shs_probe *plan, const char *name) {
  int32_t pid = shs_os_pid();
  if (!(armed_reach & (pid == armed_by ? SHS_PROBE_SELF : SHS_PROBE_CHILDREN)))
    return false;
  if (strncmp(name, plan->prefix, strlen(plan->prefix)) != 0)
    return false;
  if (plan->fired_in)
    return plan->action == SHS_PROBE_FAIL_ONWARD;
  note_passing(plan, name);
  if (atomic_fetch_sub(&plan->countdown, 1) != 1)
    return false;
  memcpy(plan->fired_at, name, strnlen(name, sizeof plan->fired_at - 1));
  plan->fired_in = pid;
  return true;
}

int shstore_probe_allocations(int change) {
  static _Atomic int live;
  return atomic_fetch_add(&live, change) + change;
}

void shs_probe_step(const char *name) {
  struct shs_probe *plan = armed_plan;
  int action = plan ? plan->action : SHS_PROBE_NOTHING;
  if ((action == SHS_PROBE_KILL || action == SHS_PROBE_STOP) && is_due(plan, name))
    shs_probe_halt(action);
}

bool shs_probe_fault(const char *name) {
  struct shs_probe *plan = armed_plan;
  int action = plan ? plan->action : SHS_PROBE_NOTHING;
  return (action == SHS_PROBE_FAIL || action == SHS_PROBE_FAIL_ONWARD) && is_due(plan, name);
}
#endif
