#include "core/storage/content.h"

#include "core/base/error.h"
#include "core/heap.h"
#include "core/memory/kinds.h"

static const struct shs_content_ops array = {.name = "storage"};
static const struct shs_content_ops *contents[SHS_CONTENT_COUNT] = {[SHS_ARRAY] = &array};

void shs_content_define(enum shs_content content, const struct shs_content_ops *ops) {
  contents[content] = ops;
}

const char *shs_content_name(enum shs_content content) {
  return contents[content] != NULL ? contents[content]->name : "shared object";
}

static int check_header(const struct shs_content_ops *ops, const struct shs_memory *memory) {
  const struct shs_content_header *header = (const void *)memory->base, *ours = &ops->header;
  if (memory->bytes < sizeof *header || memcmp(header->magic, ours->magic, sizeof ours->magic) != 0)
    return shs_fail(EBADMSG, "the memory does not hold a %s", ops->name);
  if (header->version != ours->version) {
    shs_error_set("the %s", ops->name);
    return shs_fail_version(shs_error_message(), header->version, ours->version);
  }
  if (header->lock_bytes != ours->lock_bytes)
    return shs_fail(EOPNOTSUPP, "the %s was made for another architecture or C library", ops->name);
  if (memory->bytes < ops->min_bytes)
    return shs_fail(EBADMSG, "the %s is cut short", ops->name);
  return 0;
}

static bool can_hold_content(enum shs_method method) {
  return method == SHS_HEAP || method == SHS_NAME;
}

int shs_content_accept(enum shs_content content, struct shs_memory *memory, size_t offset) {
  if (content == SHS_ARRAY)
    return 0;
  const struct shs_content_ops *ops = contents[content];
  if (ops == NULL)
    return shs_fail(EOPNOTSUPP, "this program was linked without support for that shared object");
  if (offset != 0 || !can_hold_content(memory->kind->method) ||
      shs_memory_has(memory, SHS_MEMORY_READONLY))
    return shs_fail(EBADMSG, "a %s cannot lie in that memory", ops->name);
  int status = check_header(ops, memory);
  if (status == 0 && ops->accept != NULL)
    status = ops->accept(memory);
  if (status < 0)
    return status;
  if (ops->leave != NULL)
    memory->before_destroy = ops->leave;
  /* A process with no heap yet takes this one, so that the storages that it stores can outlive it.
   */
  if (shs_content_stores_messages(content) && memory->kind->method == SHS_HEAP)
    shs_heap_adopt_heap_of(memory);
  return 0;
}

int shs_content_create(enum shs_content content, const struct shs_placement *placement, void *image,
                       size_t bytes, struct shs_storage *storage) {
  const struct shs_content_ops *ops = contents[content];
  if (!can_hold_content(placement->method))
    return shs_fail(EINVAL, "a %s is shared by \"heap\" or \"name\"", ops->name);
  memcpy(image, &ops->header, sizeof ops->header);
  struct shs_placement filled = *placement;
  filled.contents = image;
  struct shs_layout layout = {content, SHS_UINT8, 1, {(int64_t)bytes}};
  struct shs_memory *memory;
  int status = shs_memory_create(&filled, &layout, &memory);
  if (status < 0)
    return status;
  memory->before_destroy = ops->leave;
  *storage = (struct shs_storage){.memory = memory, .count = (int64_t)bytes, .layout = layout};
  return 0;
}

int shs_content_move(enum shs_content content, struct shs_memory *memory,
                     const struct shs_placement *to) {
  const struct shs_content_ops *ops = contents[content];
  if (shs_content_stores_messages(content) && to->method != SHS_NAME)
    return shs_fail(EINVAL, "a %s can move only to a name", ops->name);
  struct shs_storage successor = {0};
  int status = ops->move != NULL
                   ? ops->move(memory, to, &successor)
                   : shs_content_create(content, to, memory->base, memory->bytes, &successor);
  if (status == 0)
    shs_memory_exchange(memory, successor.memory);
  shs_memory_release(successor.memory);
  return status;
}
