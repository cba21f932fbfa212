/* A lock for users, which tells its next owner when the last one died holding it. A mutex is a
 * storage of content SHS_MUTEX, and is owned by a thread. */
#ifndef SHS_IPC_MUTEX_H
#define SHS_IPC_MUTEX_H

#include "core/storage.h"
#include "ipc/wait.h"
#include "os/sync.h"

int shs_mutex_create(const struct shs_placement *placement, struct shs_storage *mutex);
/* 0 or SHS_OWNER_DIED, and the memory then stays until it is unlocked; or -EINTR, -ETIMEDOUT, or
 * -EDEADLK if this thread has it already. */
int shs_mutex_lock(const struct shs_storage *mutex, const struct shs_wait *wait);
/* -EPERM if this thread does not have it. */
int shs_mutex_unlock(const struct shs_storage *mutex);
/* For an owner who got SHS_OWNER_DIED but cannot report it to its caller. The next owner then gets
 * it too. */
void shs_mutex_pass_on_death(const struct shs_storage *mutex);

#endif
