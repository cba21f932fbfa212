#include "ipc/atomics.h"

#include "core/base/error.h"
#include "ipc/wait.h"
#include "os/sync.h"

static bool is_narrow(const struct shs_storage *storage) {
  return storage->layout.type == SHS_INT32 || storage->layout.type == SHS_UINT32;
}

static bool is_wide(const struct shs_storage *storage) {
  return storage->layout.type == SHS_INT64 || storage->layout.type == SHS_UINT64;
}

int shs_atomic_check(const struct shs_storage *storage, enum shs_atomic_use use) {
  const struct shs_type_info *type = &shs_types[storage->layout.type];
  if (use == SHS_ATOMIC_WAIT && !is_narrow(storage))
    return shs_fail(EINVAL, "wait and notify need an int32 or uint32 storage, not %s", type->name);
  if (!is_narrow(storage) && !is_wide(storage))
    return shs_fail(EINVAL, "atomics need a 32- or 64-bit integer storage, not %s", type->name);
  if (storage->memory->device != SHS_HOST)
    return shs_fail(EINVAL, "atomics do not work on a device storage");
  if (((uintptr_t)shs_storage_data(storage) & (type->size - 1U)) != 0)
    return shs_fail(EINVAL, "atomics need the storage to be aligned to %d bytes", type->size);
  if (use == SHS_ATOMIC_WRITE && storage->readonly)
    return shs_fail(EINVAL, "the storage is read-only");
  return 0;
}

static _Atomic uint32_t *narrow_at(const struct shs_storage *storage, int64_t index) {
  return (_Atomic uint32_t *)shs_storage_data(storage) + index;
}

static _Atomic uint64_t *wide_at(const struct shs_storage *storage, int64_t index) {
  return (_Atomic uint64_t *)shs_storage_data(storage) + index;
}

static int64_t widen(const struct shs_storage *storage, uint32_t bits) {
  return storage->layout.type == SHS_INT32 ? (int64_t)(int32_t)bits : (int64_t)bits;
}

int64_t shs_atomic_load(const struct shs_storage *storage, int64_t index) {
  if (is_wide(storage))
    return (int64_t)atomic_load(wide_at(storage, index));
  return widen(storage, atomic_load(narrow_at(storage, index)));
}

void shs_atomic_store(const struct shs_storage *storage, int64_t index, int64_t value) {
  if (is_wide(storage))
    atomic_store(wide_at(storage, index), (uint64_t)value);
  else
    atomic_store(narrow_at(storage, index), (uint32_t)value);
}

int64_t shs_atomic_add(const struct shs_storage *storage, int64_t index, int64_t amount) {
  uint64_t wide = (uint64_t)amount;
  uint32_t narrow = (uint32_t)amount;
  if (is_wide(storage))
    return (int64_t)(atomic_fetch_add(wide_at(storage, index), wide) + wide);
  return widen(storage, atomic_fetch_add(narrow_at(storage, index), narrow) + narrow);
}

int64_t shs_atomic_cas(const struct shs_storage *storage, int64_t index, int64_t expected,
                       int64_t value) {
  if (is_wide(storage)) {
    uint64_t found = (uint64_t)expected;
    atomic_compare_exchange_strong(wide_at(storage, index), &found, (uint64_t)value);
    return (int64_t)found;
  }
  uint32_t found = (uint32_t)expected;
  atomic_compare_exchange_strong(narrow_at(storage, index), &found, (uint32_t)value);
  return widen(storage, found);
}

int shs_atomic_wait(const struct shs_storage *storage, int64_t index, uint32_t old,
                    int64_t deadline) {
  _Atomic uint32_t *word = narrow_at(storage, index);
  int status = 0;
  while (atomic_load(word) == old) {
    if (status < 0)
      return shs_wait_explain(status, "the element to change");
    status = deadline == 0 ? -ETIMEDOUT : shs_os_wait(word, old, deadline);
  }
  return 0;
}

void shs_atomic_notify(const struct shs_storage *storage, int64_t index) {
  shs_os_wake(narrow_at(storage, index), INT32_MAX);
}
