#include "core/name.h"

#include "core/base/error.h"
#include "core/name/internal.h"
#include "core/name/manager.h"
#include "core/name/pytorch.h"
#include "core/sharing/handle.h"

#define FIRST_PAUSE (100 * SHS_MICROSECOND)
#define LONGEST_PAUSE (10 * SHS_MILLISECOND)

int shs_name_check(const char **name) {
  const char *bare = *name + (**name == '/');
  size_t length = strlen(bare);
  if (length > SHS_MAX_NAME)
    return shs_fail(ENAMETOOLONG, "the name '%.40s...' is too long: %zu bytes, and the limit is %d",
                    bare, length, SHS_MAX_NAME);
  if (strchr(bare, '/') != NULL)
    return shs_fail(EINVAL, "the name '%s' has a slash, which only its first character may be",
                    *name);
  if (length == 0 || strcmp(bare, ".") == 0 || strcmp(bare, "..") == 0)
    return shs_fail(EINVAL, "a name cannot be empty, '.' or '..'");
  /* Opening trims pasted text, and takes this prefix for a handle. */
  if (shs_is_space(bare[0]) || shs_is_space(bare[length - 1]))
    return shs_fail(EINVAL, "the name '%s' starts or ends with white space", bare);
  if (strncmp(bare, SHS_HANDLE_PREFIX, sizeof SHS_HANDLE_PREFIX - 1) == 0)
    return shs_fail(EINVAL, "the name '%s' starts as a handle does", bare);
  *name = bare;
  return 0;
}

struct shs_memory *shs_name_find(uint64_t id, uint64_t inode) {
  return shs_memory_look_up(&shs_name_kind, &(struct shs_memory_key){{id, inode}});
}

/* A memory with room for its tenure, made first so that nothing can fail once a name exists. */
static struct shs_memory *new_memory(void) {
  struct shs_tenure *tenure = shs_os_alloc_zeroed(1, sizeof *tenure);
  if (tenure == NULL) {
    shs_error_set_system(-ENOMEM, "out of memory: cannot keep track of another name");
    return NULL;
  }
  struct shs_memory *memory = shs_memory_new(&shs_name_kind, tenure, 0);
  if (memory == NULL)
    shs_os_free(tenure);
  else
    memory->state.pointer = tenure;
  return memory;
}

static void destroy(struct shs_memory *memory) {
  struct shs_tenure *tenure = shs_name_tenure(memory);
  if (tenure->header != NULL) {
    shs_tenure_end(tenure);
    shs_usage.mappings--;
  }
  shs_os_free(tenure);
}

/* Finishes a new memory whose tenure began with `status`. */
static int adopt(int status, struct shs_memory *fresh, struct shs_memory **memory) {
  struct shs_tenure *tenure = shs_name_tenure(fresh);
  if (status < 0) {
    tenure->header = NULL;
    shs_memory_release(fresh);
    return status;
  }
  fresh->base = (char *)(tenure->header + 1);
  fresh->bytes = tenure->bytes;
  shs_usage.mappings++;
  *memory = shs_memory_intern(fresh, &(struct shs_memory_key){{tenure->id, tenure->inode}});
  return 0;
}

static int create(const struct shs_placement *placement, const struct shs_layout *layout,
                  size_t bytes, struct shs_memory **memory) {
  struct shs_memory *fresh = new_memory();
  if (fresh == NULL)
    return -ENOMEM;
  int status = shs_name_create(placement, layout, bytes, shs_name_tenure(fresh));
  status = adopt(status, fresh, memory);
  if (status == 0 && (placement->name != NULL || placement->persist))
    shs_memory_mark(*memory, SHS_MEMORY_PUBLISHED);
  return status;
}

static int attach_afresh(struct shs_segment_file *file, struct shs_memory **memory) {
  struct shs_memory *fresh = new_memory();
  if (fresh == NULL)
    return -ENOMEM;
  int status = adopt(shs_tenure_begin(file, shs_name_tenure(fresh)), fresh, memory);
  if (status == 0 && !shs_name_persists(*memory))
    shs_manager_summon();
  return status;
}

int shs_name_attach(struct shs_segment_file *file, struct shs_memory **memory) {
  /* Even memory that this process has would fault where the file has been cut. */
  int status = shs_segment_check_size(file->name, &file->header, file->info.size);
  if (status == 0 && (*memory = shs_name_find(file->header.id, file->info.inode)) == NULL)
    status = attach_afresh(file, memory);
  shs_segment_close(file);
  if (status == 0)
    shs_memory_mark(*memory, SHS_MEMORY_PUBLISHED);
  return status;
}

static int open_now(const char *name, struct shs_memory **memory, struct shs_view *view) {
  struct shs_segment_file file;
  int status = shs_segment_open(name, &file);
  if (status != 0 || (status = shs_name_attach(&file, memory)) != 0)
    return status;
  const struct shs_tenure *tenure = shs_name_tenure(*memory);
  status = shs_segment_view(name, tenure->header, shs_tenure_trailer(tenure), tenure->bytes, view);
  if (status < 0)
    shs_memory_release(*memory);
  return status;
}

int shs_name_open(const char *name, int64_t deadline, struct shs_memory **memory,
                  struct shs_view *view) {
  int status = shs_name_check(&name);
  if (status < 0)
    return status;
  for (int64_t pause = FIRST_PAUSE;; pause += pause < LONGEST_PAUSE ? pause : 0) {
    status = open_now(name, memory, view);
    if (status != -ENOENT || deadline == 0)
      return status;
    int64_t now = shs_os_now();
    if (now >= deadline)
      return shs_fail(ETIMEDOUT, "timed out waiting for the name '%s' to appear", name);
    if (shs_os_sleep_until(deadline - now < pause ? deadline : now + pause) == -EINTR)
      return shs_fail(EINTR, "interrupted while waiting for the name '%s'", name);
  }
}

int shs_name_unlink(const char *name) {
  struct shs_segment_file file;
  int status = shs_name_check(&name);
  if (status < 0 || (status = shs_segment_open(name, &file)) < 0)
    return status;
  status = shs_segment_remove(&file);
  shs_segment_close(&file);
  return status;
}

const char *shs_name_of(const struct shs_memory *memory) {
  return memory->kind == &shs_name_kind ? shs_name_tenure(memory)->name
                                        : shs_pytorch_name_of(memory);
}

bool shs_name_persists(const struct shs_memory *memory) {
  return memory->kind == &shs_name_kind &&
         (shs_name_tenure(memory)->header->flags & SHS_SEGMENT_PERSISTS) != 0;
}

bool shs_name_is_last(const struct shs_memory *memory) {
  return memory->kind == &shs_name_kind && shs_tenure_resign(shs_name_tenure(memory));
}

void shs_name_drop_queued(const struct shs_memory *queue, uint32_t tag) {
  if (queue->kind == &shs_name_kind &&
      (shs_name_tenure(queue)->header->flags & SHS_SEGMENT_KEEPS_OTHERS))
    shs_tenure_drop_queued(shs_name_tenure(queue)->inode, &tag);
}

static int count(struct shs_memory *memory, int change) {
  const struct shs_tenure *tenure = shs_name_tenure(memory);
  if (change > 0)
    shs_tenure_renew(tenure);
  return shs_name_count(&tenure->header->increfs, change);
}

int shs_name_count(_Atomic uint32_t *count, int change) {
  uint32_t before = *count;
  do {
    if (change < 0 && before == 0)
      return shs_fail(EINVAL, "decref without an outstanding incref");
    if (change > 0 && before == INT32_MAX)
      return shs_fail(EOVERFLOW, "a name can have at most %d increfs", INT32_MAX);
  } while (!atomic_compare_exchange_weak(count, &before, before + (uint32_t)change));
  return 0;
}

const struct shs_kind shs_name_kind = {
    .method = SHS_NAME,
    .create = create,
    .destroy = destroy,
    .refer = shs_name_refer,
    .resolve = shs_name_resolve,
    .peek = shs_name_peek,
    .discard = shs_name_discard,
    .transfer = shs_name_transfer,
    .count = count,
};
