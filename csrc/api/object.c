#include "api/object.h"

#include <math.h>

#include "cuda/cuda.h"
#include "ipc/channel.h"
#include "ipc/topic.h"
#include "os/notifier.h"
#include "os/system.h"

/* The kind registers itself, so a static link would otherwise leave it out. */
__attribute__((used)) static const struct shs_kind *const linked_in = &shs_cuda_kind;

/* The objects that C code owns, under the process lock. A fresh worker keeps their memories. */
static struct owned {
  shstore_storage object;
  struct owned *next, **link;
} * first_owned;

static shstore_storage *new_object(void) {
  struct owned *owned = shs_os_alloc(sizeof *owned);
  if (owned == NULL)
    return NULL;
  shs_process_lock();
  *owned = (struct owned){{.references = 1}, first_owned, &first_owned};
  if (first_owned != NULL)
    first_owned->link = &owned->next;
  first_owned = owned;
  shs_process_unlock();
  return &owned->object;
}

static void unlist_object(const shstore_storage *object) {
  const struct owned *owned = (const struct owned *)object;
  shs_process_lock();
  *owned->link = owned->next;
  if (owned->next != NULL)
    owned->next->link = owned->link;
  shs_process_unlock();
}

void shs_api_each_memory(void (*visit)(struct shs_memory *memory, void *context), void *context) {
  for (const struct owned *owned = first_owned; owned != NULL; owned = owned->next)
    if (owned->object.value.memory != NULL)
      visit(owned->object.value.memory, context);
}

int shs_api_begin(shstore_storage **object) {
  if (object == NULL)
    return shs_fail(EINVAL, "the result pointer is NULL");
  *object = new_object();
  if (*object == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot allocate another object");
  return 0;
}

int shs_api_end(int status, shstore_storage **object) {
  if (status >= 0)
    return 0;
  if (object != NULL) {
    shstore_storage_release(*object);
    *object = NULL;
  }
  return status;
}

shstore_storage *shstore_storage_retain(shstore_storage *storage) {
  if (atomic_load_explicit(&storage->references, memory_order_relaxed) != 0) {
    atomic_fetch_add_explicit(&storage->references, 1, memory_order_relaxed);
    return storage;
  }
  shstore_storage *kept;
  if (shs_api_begin(&kept) < 0)
    return NULL;
  kept->value = storage->value;
  shs_memory_retain(kept->value.memory);
  return kept;
}

void shstore_storage_release(shstore_storage *storage) {
  if (storage == NULL || atomic_load_explicit(&storage->references, memory_order_relaxed) == 0 ||
      atomic_fetch_sub_explicit(&storage->references, 1, memory_order_acq_rel) != 1)
    return;
  unlist_object(storage);
  shs_api_empty(storage);
  shs_os_free(storage);
}

struct shs_receiver *shs_api_receiver(shstore_storage *object) {
  struct shs_receiver *known = object->receiver;
  if (known != NULL)
    return known;
  bool is_topic = object->value.layout.content == SHS_TOPIC;
  struct shs_receiver *made =
      shs_receiver_new(object->value.memory, is_topic ? &shs_topic_source : &shs_channel_source);
  if (made == NULL || atomic_compare_exchange_strong(&object->receiver, &known, made))
    return made;
  shs_receiver_free(made);
  return known;
}

int shs_api_descriptor(shstore_storage *object, int *number) {
  struct shs_receiver *receiver = shs_api_receiver(object);
  struct shs_os_handle descriptor = SHS_NO_HANDLE;
  int status = receiver != NULL ? shs_receiver_descriptor(receiver, &descriptor) : -ENOMEM;
  *number = -1;
  if (status < 0)
    return status;
  status = shs_os_event_loop_descriptor(descriptor);
  if (status < 0)
    return shs_fail(-status,
                    "descriptors for event loops are not available on Windows; use shstore.select");
  *number = status;
  return 0;
}

void shs_api_end_receiver(shstore_storage *object) {
  shs_receiver_free(atomic_exchange(&object->receiver, NULL));
}

_Static_assert(SHSTORE_PRIVATE == SHS_PRIVATE + 1 && SHSTORE_CUDA == SHS_CUDA + 1,
               "the public methods are the internal ones, after the default");

int shs_api_placement(const shstore_options *options, struct shs_placement *placement) {
  shstore_options given = options != NULL ? *options : (shstore_options){0};
  if (given.method == SHSTORE_DEFAULT)
    given.method = given.name != NULL ? SHSTORE_NAME : SHSTORE_HEAP;
  if ((unsigned)given.method > SHSTORE_CUDA || given.method == SHSTORE_WRAPPED ||
      given.method == SHSTORE_FILE)
    return shs_fail(EINVAL, "options.method %d is not a way to make memory", (int)given.method);
  if (given.name != NULL && given.method != SHSTORE_NAME)
    return shs_fail(EINVAL, "options.name goes only with SHSTORE_NAME");
  if (given.persist && given.name == NULL)
    return shs_fail(EINVAL, "options.persist needs a name");
  if (given.device < 0 || (given.device > 0 && given.method != SHSTORE_CUDA))
    return shs_fail(EINVAL, "options.device counts from 0, and goes only with SHSTORE_CUDA");
  *placement = (struct shs_placement){
      .method = (enum shs_method)(given.method - 1),
      .device = given.method == SHSTORE_CUDA ? given.device : SHS_HOST,
      .name = given.name,
      .persist = given.persist,
      .zero = !given.uninitialized,
  };
  return 0;
}

int shs_api_deadline(double timeout, int64_t *deadline) {
  if (isnan(timeout))
    return shs_fail(EINVAL, "timeout is not a number");
  if (timeout > 0)
    *deadline = shs_os_deadline(timeout);
  else
    *deadline = timeout < 0 ? SHS_FOREVER : 0;
  return 0;
}
