/* A condition variable that keeps no record of its waiters, so that a dead one harms nobody. It is
 * a storage of content SHS_CONDITION. To wait: read the serial number while holding the mutex,
 * unlock it, await, and lock it again. */
#ifndef SHS_IPC_CONDITION_H
#define SHS_IPC_CONDITION_H

#include "core/storage.h"
#include "ipc/wait.h"

int shs_condition_create(const struct shs_placement *placement, struct shs_storage *condition);
uint64_t shs_condition_serial(const struct shs_storage *condition);
/* Waits for a signal or broadcast made after `serial` was read: 0, -EINTR or -ETIMEDOUT. */
int shs_condition_await(const struct shs_storage *condition, uint64_t serial,
                        struct shs_wait *wait);
/* Releases one waiter; rarely, when several signals and waits overlap, more. */
void shs_condition_signal(const struct shs_storage *condition);
void shs_condition_broadcast(const struct shs_storage *condition);

#endif
