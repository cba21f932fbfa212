/* Handles, names and weak references, for shstore.h. */
#include "core/sharing.h"

#include "api/object.h"
#include "core/name.h"
#include "core/storage/content.h"
#include "os/system.h"

_Static_assert(SHSTORE_HANDLE_SIZE >= SHS_MAX_HANDLE, "the public size holds any handle");

/* `value` has a weak reference to its memory in the place of a strong one. */
struct shstore_weak {
  struct shs_storage value;
};

static int open_content(const char *text, int64_t deadline, enum shs_content content,
                        struct shs_storage *opened) {
  int status;
  do
    status = shs_open(text, strlen(text), deadline, opened);
  while (status == -EINTR);
  if (status == 0 && opened->layout.content != content)
    return shs_fail(EINVAL, "the handle or name is that of a %s, not a %s",
                    shs_content_name(opened->layout.content), shs_content_name(content));
  return status;
}

int shs_api_open(const char *handle_or_name, double timeout, enum shs_content content,
                 shstore_storage **object) {
  int64_t deadline;
  int status = shs_api_begin(object);
  if (status == 0)
    status = SHS_REQUIRE(handle_or_name);
  if (status == 0)
    status = shs_api_deadline(timeout, &deadline);
  if (status == 0)
    status = open_content(handle_or_name, deadline, content, &(*object)->value);
  return shs_api_end(status, object);
}

int shstore_storage_open(const char *handle_or_name, double timeout, shstore_storage **storage) {
  return shs_api_open(handle_or_name, timeout, SHS_ARRAY, storage);
}

int shstore_storage_share(shstore_storage *storage, const shstore_options *options, char *handle,
                          size_t size) {
  struct shs_placement to;
  if (SHS_REQUIRE(storage) < 0 || SHS_REQUIRE(handle) < 0 || shs_api_placement(options, &to) < 0)
    return -EINVAL;
  if (to.method == SHS_PRIVATE)
    return shs_fail(EINVAL, "SHSTORE_PRIVATE is not a way to share");
  bool stays = options == NULL || (options->method == SHSTORE_DEFAULT && options->name == NULL);
  char text[SHS_MAX_HANDLE];
  int length = shs_share(&storage->value, stays ? NULL : &to, text);
  if (length < 0)
    return length;
  if ((size_t)length >= size)
    return shs_fail(ERANGE, "the handle needs %d bytes, and size is %zu", length + 1, size);
  memcpy(handle, text, (size_t)length + 1);
  return 0;
}

int shstore_storage_incref(shstore_storage *storage) {
  return SHS_REQUIRE(storage) < 0 ? -EINVAL : shs_share_count(storage->value.memory, 1);
}

int shstore_storage_decref(shstore_storage *storage) {
  return SHS_REQUIRE(storage) < 0 ? -EINVAL : shs_share_count(storage->value.memory, -1);
}

int shstore_unlink(const char *name) {
  return SHS_REQUIRE(name) < 0 ? -EINVAL : shs_name_unlink(name);
}

int shstore_weak_new(const shstore_storage *storage, shstore_weak **weak) {
  if (SHS_REQUIRE(weak) < 0)
    return -EINVAL;
  *weak = NULL;
  if (SHS_REQUIRE(storage) < 0)
    return -EINVAL;
  *weak = shs_os_alloc(sizeof **weak);
  if (*weak == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot allocate a weak reference");
  (*weak)->value = storage->value;
  shs_memory_retain_weak(storage->value.memory);
  return 0;
}

int shstore_weak_lock(const shstore_weak *weak, shstore_storage **storage) {
  int status = shs_api_begin(storage);
  if (status == 0)
    status = SHS_REQUIRE(weak);
  if (status == 0 && !shs_memory_try_retain(weak->value.memory))
    status = shs_fail(ESTALE, "the weak reference has expired");
  if (status == 0)
    (*storage)->value = weak->value;
  return shs_api_end(status, storage);
}

bool shstore_weak_expired(const shstore_weak *weak) {
  return atomic_load_explicit(&weak->value.memory->strong, memory_order_acquire) == 0;
}

void shstore_weak_release(shstore_weak *weak) {
  if (weak == NULL)
    return;
  shs_memory_release_weak(weak->value.memory);
  shs_os_free(weak);
}
