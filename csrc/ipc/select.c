#include "ipc/select.h"

#include "ipc/spin.h"
#include "os/notifier.h"

static _Thread_local struct shs_spin spin;

static uint32_t read_event(const struct shs_receiver *receiver) {
  return shs_event_read(receiver->source->event(receiver->memory));
}

static bool has_changed(void *context) {
  const struct shs_selection *selection = context;
  for (size_t i = 0; i < selection->count; i++)
    if (read_event(selection->entries[i].receiver) != selection->entries[i].seen)
      return true;
  return false;
}

static bool spin_for_news(struct shs_selection *selection, int64_t deadline) {
  for (size_t i = 0; i < selection->count; i++) {
    struct shs_selected *entry = &selection->entries[i];
    entry->seen = read_event(entry->receiver);
    if (shs_receiver_has_news(entry->receiver))
      return true;
  }
  return shs_spin_until(&spin, has_changed, selection, deadline);
}

/* The first sleep is short and ends in -EINTR, for the sake of a signal that came before it. */
static int await_descriptors(const struct shs_selection *selection, struct shs_wait *wait) {
  int64_t nap_end = shs_os_now() + SHS_WAIT_SLICE;
  bool naps = !wait->idle && nap_end < wait->deadline;
  int status = shs_os_await_any(selection->descriptors, selection->descriptor_count + 1,
                                naps ? nap_end : wait->deadline);
  if (naps && status == -ETIMEDOUT)
    status = -EINTR;
  wait->idle = status == -EINTR;
  return status;
}

static int sleep_with(struct shs_os_handle selector, const struct shs_selection *selection,
                      struct shs_wait *wait) {
  int status = 0;
  for (size_t i = 0; i < selection->count && status == 0; i++)
    status = shs_receiver_begin_select(selection->entries[i].receiver, selector);
  shs_receivers_end_surplus_threads();
  if (status == 0 && (status = await_descriptors(selection, wait)) < 0 && status != -EINTR &&
      status != -ETIMEDOUT)
    status = shs_fail_system(status, "select cannot wait");
  for (size_t i = 0; i < selection->count; i++)
    shs_receiver_end_select(selection->entries[i].receiver);
  return status;
}

static int await_any(struct shs_selection *selection, struct shs_wait *wait) {
  if (shs_os_now() >= wait->deadline)
    return -ETIMEDOUT;
  /* A spin would not notice the descriptors. */
  if (!wait->idle && selection->descriptor_count == 0 && spin_for_news(selection, wait->deadline))
    return 0;
  struct shs_os_handle *selector = &selection->descriptors[selection->descriptor_count];
  int status = shs_os_notifier_open(selector);
  if (status < 0)
    return shs_fail_system(status, "select cannot wait");
  status = sleep_with(*selector, selection, wait);
  shs_os_handle_close(selector);
  return status;
}

int shs_select_await(struct shs_selection *selection, struct shs_wait *wait) {
  return shs_wait_explain(await_any(selection, wait), "an entry of the list");
}
