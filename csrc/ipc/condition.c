/* Signals are numbered, and a waiter's serial is the number of the last one before its wait. A
 * signal wakes every waiter, and only the first to claim it returns. Waking just one would lose the
 * signal if the kernel picked a process that is being killed. */
#include "ipc/condition.h"

#include "core/base/error.h"
#include "core/storage/content.h"
#include "ipc/event.h"
#include "os/probe.h"

struct condition {
  struct shs_content_header header;
  _Atomic uint64_t signalled, claimed;
  _Atomic uint64_t released; /* serials below this need no claim */
  struct shs_event event;
};

static struct condition *condition_of(const struct shs_storage *condition) {
  return (struct condition *)condition->memory->base;
}

int shs_condition_create(const struct shs_placement *placement, struct shs_storage *condition) {
  struct condition image;
  memset(&image, 0, sizeof image);
  return shs_content_create(SHS_CONDITION, placement, &image, sizeof image, condition);
}

uint64_t shs_condition_serial(const struct shs_storage *condition) {
  return atomic_load(&condition_of(condition)->signalled);
}

static void release_below(struct condition *shared, uint64_t serial) {
  uint64_t released = atomic_load(&shared->released);
  while (released < serial && !atomic_compare_exchange_weak(&shared->released, &released, serial)) {
  }
  SHS_STEP("condition.released");
}

static bool claim(struct condition *shared, uint64_t serial) {
  uint64_t claimed = atomic_load(&shared->claimed);
  while (serial >= atomic_load(&shared->released)) {
    uint64_t wanted = (claimed > serial ? claimed : serial) + 1;
    if (wanted > atomic_load(&shared->signalled))
      return false;
    /* This skips signals from before its own wait. They were meant for earlier waiters, so all of
     * those are released. */
    if (claimed < serial)
      release_below(shared, serial);
    if (atomic_compare_exchange_strong(&shared->claimed, &claimed, wanted))
      break;
  }
  return true;
}

int shs_condition_await(const struct shs_storage *condition, uint64_t serial,
                        struct shs_wait *wait) {
  struct condition *shared = condition_of(condition);
  for (;;) {
    uint32_t seen = shs_event_read(&shared->event);
    if (claim(shared, serial))
      return 0;
    int status = shs_event_await(&shared->event, seen, wait);
    if (status < 0)
      return shs_wait_explain(status, "the condition");
  }
}

static void wake_all(struct condition *shared) {
  SHS_STEP("condition.signalled");
  shs_event_advance(&shared->event);
  shs_event_wake_all(&shared->event);
}

void shs_condition_signal(const struct shs_storage *condition) {
  struct condition *shared = condition_of(condition);
  atomic_fetch_add(&shared->signalled, 1);
  wake_all(shared);
}

void shs_condition_broadcast(const struct shs_storage *condition) {
  struct condition *shared = condition_of(condition);
  release_below(shared, atomic_fetch_add(&shared->signalled, 1) + 1);
  wake_all(shared);
}

__attribute__((constructor)) static void define_conditions(void) {
  static const struct shs_content_ops ops = {
      .name = "condition",
      .header = {"SHSCOND", 1, 0},
      .min_bytes = sizeof(struct condition),
  };
  shs_content_define(SHS_CONDITION, &ops);
}
