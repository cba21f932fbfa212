#include "ipc/mutex.h"

#include "core/base/error.h"
#include "core/storage/content.h"
#include "ipc/lock.h"

struct mutex {
  struct shs_content_header header;
  uint32_t abandoned; /* an owner died, and no caller has been told */
  struct shs_lock lock;
};

static struct mutex *mutex_of(const struct shs_memory *memory) {
  return (struct mutex *)memory->base;
}

static void init(struct mutex *image, bool abandoned) {
  memset(image, 0, sizeof *image);
  image->abandoned = abandoned;
  shs_lock_init(&image->lock);
}

int shs_mutex_create(const struct shs_placement *placement, struct shs_storage *mutex) {
  struct mutex image;
  init(&image, false);
  return shs_content_create(SHS_MUTEX, placement, &image, sizeof image, mutex);
}

static int explain(int status) {
  if (status == -EINTR || status == -ETIMEDOUT)
    return shs_wait_explain(status, "the mutex");
  if (status == -EDEADLK)
    return shs_fail(EDEADLK, "the mutex is already locked by this thread");
  return shs_fail_system(status, "cannot lock the mutex");
}

int shs_mutex_lock(const struct shs_storage *mutex, const struct shs_wait *wait) {
  struct mutex *shared = mutex_of(mutex->memory);
  int status = shs_lock_acquire(&shared->lock, wait->deadline);
  if (status < 0)
    return explain(status);
  /* It stays mapped while it is locked, or the kernel could not release it when the owner dies. */
  shs_memory_retain(mutex->memory);
  if (!shared->abandoned)
    return status;
  shared->abandoned = false;
  return SHS_OWNER_DIED;
}

int shs_mutex_unlock(const struct shs_storage *mutex) {
  if (shs_lock_release(&mutex_of(mutex->memory)->lock) < 0)
    return shs_fail(EPERM, "the mutex is not locked by this thread");
  shs_memory_release(mutex->memory);
  return 0;
}

void shs_mutex_pass_on_death(const struct shs_storage *mutex) {
  mutex_of(mutex->memory)->abandoned = true;
}

static int move(struct shs_memory *memory, const struct shs_placement *to,
                struct shs_storage *successor) {
  struct mutex *shared = mutex_of(memory), image;
  int status = shs_lock_acquire(&shared->lock, 0);
  if (status < 0)
    return shs_fail(EBUSY, "a locked mutex cannot move; share it before locking it");
  shared->abandoned |= status == SHS_OWNER_DIED;
  init(&image, shared->abandoned);
  (void)shs_lock_release(&shared->lock);
  return shs_content_create(SHS_MUTEX, to, &image, sizeof image, successor);
}

__attribute__((constructor)) static void define_mutexes(void) {
  static const struct shs_content_ops ops = {
      .name = "mutex",
      .header = {"SHSMUTX", 1, SHS_OS_ROBUST_FORMAT},
      .min_bytes = sizeof(struct mutex),
      .move = move,
  };
  shs_content_define(SHS_MUTEX, &ops);
}
