/* The publishers' lock, which the rest of a topic's code also takes to change it. */
#ifndef SHS_IPC_TOPIC_PUBLISH_H
#define SHS_IPC_TOPIC_PUBLISH_H

#include "ipc/topic.h"
#include "ipc/topic/layout.h"

/* Takes the lock and finishes what a dead owner left: 0, -EINTR or -ETIMEDOUT. */
int shs_topic_lock(struct shs_memory *memory, int64_t deadline);
void shs_topic_unlock(struct shs_memory *memory);
/* With the lock: drops the holds of the messages up to `last`. */
void shs_topic_drop_through(struct shs_memory *memory, uint64_t last);

#endif
