/* Messages that this process took off a channel and then put back, because it was interrupted while
 * decoding them. The shared queue can be added to only at its end, so they wait in this private
 * list. */
#ifndef SHS_IPC_CHANNEL_UNREAD_H
#define SHS_IPC_CHANNEL_UNREAD_H

#include "ipc/channel.h"

/* The oldest that this process has put back, or NULL. One load when there are none. */
struct shs_receipt *shs_unread_take(const struct shs_memory *channel);
int64_t shs_unread_count(const struct shs_memory *channel);
/* The same, for a caller who has the process lock. */
int64_t shs_unread_count_locked(const struct shs_memory *channel);

#endif
