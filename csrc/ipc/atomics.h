/* Sequentially consistent operations on the elements of 32- and 64-bit integer storages. Indices
 * start at 0. A value is an element widened as its type says; a uint64 keeps its bits. */
#ifndef SHS_IPC_ATOMICS_H
#define SHS_IPC_ATOMICS_H

#include "core/storage.h"

enum shs_atomic_use { SHS_ATOMIC_READ, SHS_ATOMIC_WRITE, SHS_ATOMIC_WAIT };

/* -EINVAL unless the storage's type, device, alignment and access allow that use. The functions
 * below check nothing. */
int shs_atomic_check(const struct shs_storage *storage, enum shs_atomic_use use);

int64_t shs_atomic_load(const struct shs_storage *storage, int64_t index);
void shs_atomic_store(const struct shs_storage *storage, int64_t index, int64_t value);
/* Wraps, and returns the new value. */
int64_t shs_atomic_add(const struct shs_storage *storage, int64_t index, int64_t amount);
/* Returns the value found, so it swapped if that is `expected`. */
int64_t shs_atomic_cas(const struct shs_storage *storage, int64_t index, int64_t expected,
                       int64_t value);

/* Sleeps while a 32-bit element is `old`: 0, -ETIMEDOUT, or -EINTR on a signal. */
int shs_atomic_wait(const struct shs_storage *storage, int64_t index, uint32_t old,
                    int64_t deadline);
/* Makes every waiter look at the element again. */
void shs_atomic_notify(const struct shs_storage *storage, int64_t index);

#endif
