#include "core/sharing.h"

#include "core/base/error.h"
#include "core/heap.h"
#include "core/map/backing.h"
#include "core/name.h"
#include "core/storage/content.h"

static bool is_named_as_asked(const struct shs_memory *memory, const struct shs_placement *to) {
  if (to->persist && !shs_name_persists(memory))
    return false;
  return to->name == NULL || strcmp(to->name + (to->name[0] == '/'), shs_name_of(memory)) == 0;
}

static bool is_placed(const struct shs_memory *memory, const struct shs_placement *to) {
  return memory->kind->method == to->method &&
         (to->method != SHS_NAME || is_named_as_asked(memory, to));
}

static int check_move(const struct shs_memory *memory, enum shs_method to) {
  if (memory->kind->method == SHS_WRAPPED)
    return shs_fail(EINVAL, "cannot share wrapped memory, which belongs to its owner: clone it, "
                            "and share the clone");
  if (memory->device != SHS_HOST)
    return shs_fail(EINVAL, "device memory is shared only as \"cuda\": copy it with to(\"cpu\")");
  if (to == SHS_CUDA)
    return shs_fail(EINVAL, "host memory cannot be shared as \"cuda\": copy it with to(\"cuda\")");
  if (to != SHS_HEAP && to != SHS_FD && to != SHS_NAME)
    return shs_fail(EINVAL, "only a mapping is shared as \"file\": make one with shstore.map");
  const char *obstacle = NULL;
  if (shs_memory_is_published(memory))
    obstacle = "it has a handle or a name, or was sent by reference";
  else if (shs_memory_has(memory, SHS_MEMORY_EXPOSED))
    obstacle = "a pointer to it was taken, as by data()";
  else if (shs_memory_has(memory, SHS_MEMORY_WATCHED))
    obstacle = "it is watched, through fd() or select";
  if (obstacle == NULL)
    return 0;
  return shs_fail(EBUSY,
                  "cannot move this memory to \"%s\", because %s: share it first, or use "
                  "clone{ shared = \"%s\" }",
                  shs_method_name(to), obstacle, shs_method_name(to));
}

/* The whole memory moves, whatever part the storage covers. */
static int move(const struct shs_storage *storage, const struct shs_placement *to) {
  struct shs_memory *memory = storage->memory, *other = NULL;
  int status = check_move(memory, to->method);
  if (status < 0)
    return status;
  if (storage->layout.content != SHS_ARRAY)
    return shs_content_move(storage->layout.content, memory, to);
  struct shs_layout layout = shs_flat_layout(SHS_UINT8, (int64_t)memory->bytes);
  struct shs_view view = {storage->layout, storage->offset, storage->readonly};
  const char *contents = shs_storage_data(storage) - storage->offset;
  struct shs_placement placement = {.method = to->method,
                                    .name = to->name,
                                    .persist = to->persist,
                                    .contents = contents,
                                    .view = &view};
  status = shs_memory_create(&placement, &layout, &other);
  if (status < 0)
    return status;
  /* Increfs move with the memory, since no decref could reach those left on the old one. */
  while (memory->kind->count != NULL && shs_share_count(memory, -1) == 0)
    (void)shs_share_count(other, 1);
  shs_memory_exchange(memory, other);
  shs_memory_release(other);
  return 0;
}

int shs_share(const struct shs_storage *storage, const struct shs_placement *to,
              char handle[SHS_MAX_HANDLE]) {
  static const struct shs_placement heap = {.method = SHS_HEAP};
  static const struct shs_custody no_hold = {.keeper = SHS_KEEPER_NONE};
  if (to == NULL && !shs_memory_is_shared(storage->memory))
    to = &heap;
  int status = to == NULL || is_placed(storage->memory, to) ? 0 : move(storage, to);
  if (status < 0)
    return status;
  struct shs_handle fields;
  struct shs_writer reference = shs_writer_on(fields.reference, sizeof fields.reference);
  status = shs_reference_write(storage->memory, &no_hold, &reference);
  if (status < 0)
    return status;
  fields.layout = storage->layout;
  fields.offset = storage->offset;
  fields.readonly = storage->readonly;
  fields.reference_length = (size_t)(reference.at - fields.reference);
  return (int)shs_handle_format(&fields, handle);
}

static int open_handle(const char *text, size_t length, struct shs_storage *storage) {
  struct shs_handle handle;
  struct shs_memory *memory = NULL;
  int status = shs_handle_parse(text, length, &handle);
  if (status < 0)
    return status;
  /* A block whose holders are all dead must not open, even if no sweep has freed it yet. */
  if (handle.reference_length > 0 && handle.reference[0] == SHS_HEAP)
    shs_heap_sweep_for(handle.reference + 1, handle.reference_length - 1);
  status = shs_reference_resolve(handle.reference, handle.reference_length, NULL, &memory);
  if (status < 0)
    return status;
  /* A file that was replaced is refused even if this process still maps the old one. Otherwise the
   * result would depend on when the collector ran. */
  if (memory->kind == &shs_file_kind)
    status = shs_backing_check_path(memory);
  if (status == 0)
    status = shs_storage_on(memory, handle.offset, &handle.layout, handle.readonly, storage);
  if (status == -EINVAL)
    status = shs_fail(EBADMSG, "the handle is damaged: its view does not fit its memory");
  shs_memory_release(memory);
  return status;
}

static int open_name(const char *text, size_t length, int64_t deadline,
                     struct shs_storage *storage) {
  char name[SHS_MAX_NAME + 2];
  if (length >= sizeof name)
    return shs_fail(ENAMETOOLONG, "the name is too long: it has %zu bytes, and the limit is %d",
                    length, SHS_MAX_NAME);
  if (memchr(text, '\0', length) != NULL)
    return shs_fail(EINVAL, "a name cannot contain a zero byte");
  memcpy(name, text, length);
  name[length] = '\0';
  struct shs_memory *memory = NULL;
  struct shs_view view;
  int status = shs_name_open(name, deadline, &memory, &view);
  if (status < 0)
    return status;
  status = shs_storage_on(memory, view.offset, &view.layout, view.readonly, storage);
  shs_memory_release(memory);
  return status;
}

int shs_open(const char *text, size_t length, int64_t deadline, struct shs_storage *storage) {
  text = shs_trim_spaces(text, &length);
  if (shs_handle_has_prefix(text, length))
    return open_handle(text, length, storage);
  return open_name(text, length, deadline, storage);
}

int shs_share_count(struct shs_memory *memory, int change) {
  return memory->kind->count != NULL ? memory->kind->count(memory, change) : 0;
}
