#include "core/memory/kinds.h"

#include "core/base/error.h"
#include "core/memory/zeroing.h"
#include "os/system.h"

static const struct shs_kind *kinds[SHS_METHOD_COUNT] = {
    [SHS_PRIVATE] = &shs_private_kind, [SHS_WRAPPED] = &shs_wrapped_kind,
    [SHS_HEAP] = &shs_heap_kind,       [SHS_FD] = &shs_fd_kind,
    [SHS_NAME] = &shs_name_kind,       [SHS_FILE] = &shs_file_kind,
};

void shs_kind_register(const struct shs_kind *kind) {
  kinds[kind->method] = kind;
}

const char *shs_method_name(enum shs_method method) {
  static const char *const names[SHS_METHOD_COUNT] = {[SHS_HEAP] = "heap",
                                                      [SHS_FD] = "fd",
                                                      [SHS_NAME] = "name",
                                                      [SHS_FILE] = "file",
                                                      [SHS_CUDA] = "cuda"};
  return names[method];
}

int shs_memory_create(const struct shs_placement *placement, const struct shs_layout *layout,
                      struct shs_memory **memory) {
  int64_t count;
  size_t bytes;
  int status = shs_layout_measure(layout, &count, &bytes);
  return status < 0 ? status : shs_memory_create_measured(placement, layout, bytes, memory);
}

int shs_memory_create_measured(const struct shs_placement *placement,
                               const struct shs_layout *layout, size_t bytes,
                               struct shs_memory **memory) {
  const struct shs_kind *kind = kinds[placement->method];
  if (kind == NULL || kind->create == NULL)
    return shs_fail(EINVAL, "new memory cannot be made by that method");
  return kind->create(placement, layout, bytes, memory);
}

int shs_reference_write(struct shs_memory *memory, const struct shs_custody *custody,
                        struct shs_writer *reference) {
  if (!shs_memory_is_shared(memory))
    return shs_fail(EINVAL, "private memory cannot be sent by reference");
  shs_zeroing_finish(memory);
  uint8_t method = (uint8_t)memory->kind->method;
  shs_put(reference, &method, 1);
  int status = memory->kind->refer(memory, custody, reference);
  if (status == 0 && !shs_memory_has(memory, SHS_MEMORY_PUBLISHED) &&
      (shs_local_or(&memory->flags, SHS_MEMORY_REFERRED) & SHS_MEMORY_REFERRED))
    shs_memory_mark(memory, SHS_MEMORY_PUBLISHED);
  return status;
}

void shs_reference_withdraw(struct shs_memory *memory) {
  atomic_fetch_and(&memory->flags, ~(uint32_t)SHS_MEMORY_REFERRED);
}

static const struct shs_kind *read_kind(struct shs_reader *reader) {
  const uint8_t *method = shs_take(reader, 1);
  return method != NULL && *method < SHS_METHOD_COUNT ? kinds[*method] : NULL;
}

static int open_reference(const void *reference, size_t length, bool keeps_hold,
                          const struct shs_descriptors *descriptors, struct shs_memory **memory) {
  struct shs_reader reader = shs_reader_on(reference, length);
  const struct shs_kind *kind = read_kind(&reader);
  if (kind == NULL || kind->resolve == NULL)
    return shs_fail(EBADMSG, "the reference names an unknown kind of memory");
  int status = keeps_hold && kind->peek != NULL ? kind->peek(&reader, descriptors, memory)
                                                : kind->resolve(&reader, descriptors, memory);
  if (status == 0)
    shs_memory_mark(*memory, SHS_MEMORY_PUBLISHED);
  return status;
}

int shs_reference_resolve(const void *reference, size_t length,
                          const struct shs_descriptors *descriptors, struct shs_memory **memory) {
  return open_reference(reference, length, false, descriptors, memory);
}

int shs_reference_peek(const void *reference, size_t length,
                       const struct shs_descriptors *descriptors, struct shs_memory **memory) {
  return open_reference(reference, length, true, descriptors, memory);
}

void shs_reference_discard(const void *reference, size_t length) {
  struct shs_reader reader = shs_reader_on(reference, length);
  const struct shs_kind *kind = read_kind(&reader);
  if (kind != NULL && kind->discard != NULL)
    kind->discard(&reader);
}

void shs_reference_transfer(const void *reference, size_t length,
                            const struct shs_custody *custody) {
  struct shs_reader reader = shs_reader_on(reference, length);
  const struct shs_kind *kind = read_kind(&reader);
  if (kind != NULL && kind->transfer != NULL)
    kind->transfer(&reader, custody);
}

int shs_descriptors_add(struct shs_descriptors *descriptors, int fd) {
  for (size_t i = 0; i < descriptors->count; i++)
    if (descriptors->fds[i] == fd)
      return (int)i;
  if (descriptors->count == descriptors->capacity) {
    size_t capacity = descriptors->capacity * 2 + 8;
    int *fds = shs_os_realloc(descriptors->fds, capacity * sizeof *fds);
    if (fds == NULL)
      return shs_fail_system(-ENOMEM, "out of memory: cannot list another descriptor");
    descriptors->fds = fds;
    descriptors->capacity = capacity;
  }
  descriptors->fds[descriptors->count] = fd;
  return (int)descriptors->count++;
}
