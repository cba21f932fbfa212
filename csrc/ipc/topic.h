/* The last few encoded messages of any number of publishers, for any number of readers, all of whom
 * may die at any moment. Readers take no lock and change nothing. A topic is a storage of content
 * SHS_TOPIC. Every call is thread-safe. */
#ifndef SHS_IPC_TOPIC_H
#define SHS_IPC_TOPIC_H

#include "core/message/incoming.h"
#include "ipc/receiver.h"

#define SHS_TOPIC_MAX_KEEP (1 << 24)

/* The placement's method is SHS_HEAP or SHS_NAME. */
int shs_topic_create(const struct shs_placement *placement, int64_t keep,
                     struct shs_storage *topic);

/* Stores a copy of a message that was encoded for SHS_KEEPER_PROCESS, takes over its holds, and
 * gives its number. After a failure they are still the caller's: no memory, or -EINTR while another
 * publisher has the lock. */
int shs_topic_publish(const struct shs_storage *topic, const void *message, size_t length,
                      uint64_t *number);

/* Both give a message whose storages are open, to be read and then committed. A failure leaves
 * nothing to release. -ESTALE means that one of its storages has gone. */

/* -ENOENT before the first. */
int shs_topic_latest(const struct shs_storage *topic, struct shs_incoming *incoming,
                     uint64_t *number);
/* The oldest kept message that `receiver` has not been given, or -EINTR or -ETIMEDOUT. One that
 * cannot be opened counts as given, unless memory or descriptors were lacking. */
int shs_topic_receive(struct shs_receiver *receiver, struct shs_incoming *incoming,
                      uint64_t *number, struct shs_wait *wait);
/* Undoes the receiver's last receive, which gave `number`. */
void shs_topic_put_back(struct shs_receiver *receiver, uint64_t number);

extern const struct shs_source shs_topic_source;

#endif
