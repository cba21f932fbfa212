/* Waiting for any of several channels, topics and descriptors. */
#ifndef SHS_IPC_SELECT_H
#define SHS_IPC_SELECT_H

#include "ipc/receiver.h"

struct shs_selected {
  struct shs_receiver *receiver; /* no other thread may be selecting it */
  uint32_t seen;                 /* for the call's own use */
};

struct shs_selection {
  struct shs_selected *entries;
  size_t count;
  /* Other things to wake for. The list has room for one more. */
  struct shs_os_handle *descriptors;
  size_t descriptor_count;
};

/* Waits until a receiver has news or a descriptor is readable: 0 (perhaps spuriously), -ETIMEDOUT,
 * -EINTR, or the lack of a thread or a descriptor. It takes nothing. */
int shs_select_await(struct shs_selection *selection, struct shs_wait *wait);

#endif
