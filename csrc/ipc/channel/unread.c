#include "ipc/channel/unread.h"

/* Changed under the process lock. */
static struct shs_receipt *_Atomic unread;

static bool is_own(const struct shs_receipt *receipt) {
  return receipt->receiver == shs_os_pid();
}

void shs_channel_put_back(struct shs_receipt *receipt) {
  const struct shs_memory *channel = receipt->channel;
  receipt->receiver = shs_os_pid();
  shs_process_lock();
  receipt->next = unread;
  unread = receipt;
  shs_process_unlock();
  shs_receivers_update(channel);
}

static struct shs_receipt *unlink_first(const struct shs_memory *channel) {
  shs_process_lock();
  struct shs_receipt *_Atomic *link = &unread;
  while (*link != NULL && (*link)->channel != channel)
    link = &(*link)->next;
  struct shs_receipt *receipt = *link;
  if (receipt != NULL)
    *link = receipt->next;
  shs_process_unlock();
  return receipt;
}

struct shs_receipt *shs_unread_take(const struct shs_memory *channel) {
  while (atomic_load_explicit(&unread, memory_order_relaxed) != NULL) {
    struct shs_receipt *receipt = unlink_first(channel);
    if (receipt == NULL || is_own(receipt))
      return receipt;
    /* This is a forked copy, and the message is still its parent's. */
    shs_incoming_abort(&receipt->incoming);
    shs_os_free(receipt);
  }
  return NULL;
}

int64_t shs_unread_count_locked(const struct shs_memory *channel) {
  int64_t count = 0;
  for (const struct shs_receipt *receipt = unread; receipt != NULL; receipt = receipt->next)
    count += receipt->channel == channel && is_own(receipt);
  return count;
}

int64_t shs_unread_count(const struct shs_memory *channel) {
  if (atomic_load_explicit(&unread, memory_order_relaxed) == NULL)
    return 0;
  shs_process_lock();
  int64_t count = shs_unread_count_locked(channel);
  shs_process_unlock();
  return count;
}
