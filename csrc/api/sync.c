/* Mutexes, and waiting on an element, for shstore.h. */
#include <inttypes.h>

#include "api/object.h"
#include "ipc/atomics.h"
#include "ipc/mutex.h"

int shstore_mutex_new(const shstore_options *options, shstore_mutex **mutex) {
  if (SHS_REQUIRE(mutex) < 0)
    return -EINVAL;
  shstore_storage *object;
  struct shs_placement placement;
  int status = shs_api_begin(&object);
  if (status == 0)
    status = shs_api_placement(options, &placement);
  if (status == 0)
    status = shs_mutex_create(&placement, &object->value);
  status = shs_api_end(status, &object);
  *mutex = (shstore_mutex *)object;
  return status;
}

int shstore_mutex_open(const char *handle_or_name, double timeout, shstore_mutex **mutex) {
  if (SHS_REQUIRE(mutex) < 0)
    return -EINVAL;
  shstore_storage *object;
  int status = shs_api_open(handle_or_name, timeout, SHS_MUTEX, &object);
  *mutex = (shstore_mutex *)object;
  return status;
}

int shstore_mutex_share(shstore_mutex *mutex, const shstore_options *options, char *handle,
                        size_t size) {
  if (SHS_REQUIRE(mutex) < 0)
    return -EINVAL;
  return shstore_storage_share(&mutex->object, options, handle, size);
}

shstore_mutex *shstore_mutex_retain(shstore_mutex *mutex) {
  return (shstore_mutex *)shstore_storage_retain(&mutex->object);
}

void shstore_mutex_release(shstore_mutex *mutex) {
  shstore_storage_release((shstore_storage *)mutex);
}

const shstore_object *shstore_mutex_object(const shstore_mutex *mutex) {
  return (const shstore_object *)mutex;
}

int shstore_mutex_lock(shstore_mutex *mutex, double timeout, bool *owner_died) {
  struct shs_wait wait = {0};
  if (SHS_REQUIRE(mutex) < 0 || shs_api_deadline(timeout, &wait.deadline) < 0)
    return -EINVAL;
  int status;
  do
    status = shs_mutex_lock(&mutex->object.value, &wait);
  while (status == -EINTR);
  if (owner_died != NULL)
    *owner_died = status == SHS_OWNER_DIED;
  return status < 0 ? status : 0;
}

int shstore_mutex_unlock(shstore_mutex *mutex) {
  return SHS_REQUIRE(mutex) < 0 ? -EINVAL : shs_mutex_unlock(&mutex->object.value);
}

static int check_element(const shstore_storage *storage, int64_t index) {
  if (SHS_REQUIRE(storage) < 0 || shs_atomic_check(&storage->value, SHS_ATOMIC_WAIT) < 0)
    return -EINVAL;
  if (index < 0 || index >= storage->value.count)
    return shs_fail(ERANGE, "index %" PRId64 " is out of range for %" PRId64 " elements", index,
                    storage->value.count);
  return 0;
}

int shstore_storage_wait(const shstore_storage *storage, int64_t index, uint32_t old,
                         double timeout) {
  int64_t deadline;
  int status = check_element(storage, index);
  if (status < 0 || (status = shs_api_deadline(timeout, &deadline)) < 0)
    return status;
  do
    status = shs_atomic_wait(&storage->value, index, old, deadline);
  while (status == -EINTR);
  return status;
}

int shstore_storage_notify(const shstore_storage *storage, int64_t index) {
  int status = check_element(storage, index);
  if (status == 0)
    shs_atomic_notify(&storage->value, index);
  return status;
}
