/* The step of reading a topic that opens nothing but a spill. */
#ifndef SHS_IPC_TOPIC_READ_H
#define SHS_IPC_TOPIC_READ_H

#include "ipc/topic/layout.h"

/* Copies a message that has been published. -ESTALE if it was overwritten meanwhile. */
int shs_topic_copy(struct shs_topic *topic, uint64_t number, struct shs_incoming *incoming);

#endif
