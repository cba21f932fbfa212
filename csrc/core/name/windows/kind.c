/* Names as a kind of memory, for our own segments and PyTorch's. Nothing but a handle keeps a name,
 * so a message's hold is its sender's handle, in escrow. */
#include <inttypes.h>
#include <stdio.h>

#include "core/base/error.h"
#include "core/heap.h"
#include "core/memory/kinds.h"
#include "core/name/pytorch.h"
#include "core/name/windows/section.h"
#include "os/file.h"
#include "os/system.h"

/* What PyTorch gives as the manager on Windows, and ignores. */
#define NO_MANAGER "no_manager"

struct reference {
  uint64_t id, bytes;
  bool is_in_escrow; /* an escrow's reference follows */
  char name[SHS_MAX_NAME + 1];
};

static struct shs_section *section_of(const struct shs_memory *memory) {
  return memory->state.pointer;
}

static struct shs_memory_key key_of(const char *name, uint64_t id, uint64_t bytes) {
  return (struct shs_memory_key){{shs_digest(name, strlen(name)), id, bytes}};
}

static struct shs_memory *find(const char *name, uint64_t id, uint64_t bytes) {
  struct shs_memory_key key = key_of(name, id, bytes);
  return shs_memory_look_up(&shs_name_kind, &key);
}

/* Takes over a held section. */
static int adopt(struct shs_section *section, struct shs_memory **memory) {
  struct shs_memory *fresh = shs_memory_new(&shs_name_kind, section->header + 1, section->bytes);
  if (fresh == NULL) {
    shs_section_close(section);
    return -ENOMEM;
  }
  struct shs_memory_key key = key_of(section->name, section->id, section->bytes);
  fresh->state.pointer = section;
  shs_usage.mappings++;
  *memory = shs_memory_intern(fresh, &key);
  return 0;
}

static int create(const struct shs_placement *placement, const struct shs_layout *layout,
                  size_t bytes, struct shs_memory **memory) {
  struct shs_section *section = NULL;
  shs_escrow_poll();
  int status = shs_section_create(placement, layout, bytes, &section);
  if (status == 0 && (status = adopt(section, memory)) == 0 && placement->name != NULL)
    shs_memory_mark(*memory, SHS_MEMORY_PUBLISHED);
  return status;
}

static void let_go(struct shs_escrow *escrow) {
  shs_section_close((struct shs_section *)escrow);
  shs_usage.mappings--;
}

static void destroy(struct shs_memory *memory) {
  shs_escrow_close(&section_of(memory)->escrow, let_go);
}

static int count(struct shs_memory *memory, int change) {
  return shs_section_count(section_of(memory), change);
}

/* Takes over an open section, or NULL, whose checks gave `status`. */
static int attach(int status, struct shs_section *section, struct shs_memory **memory) {
  if (status == 0 && (*memory = find(section->name, section->id, section->bytes)) == NULL &&
      (status = shs_section_hold(section)) == 0)
    status = adopt(section, memory);
  else
    shs_section_close(section);
  if (status == 0)
    shs_memory_mark(*memory, SHS_MEMORY_PUBLISHED);
  return status;
}

static int open_ours(const char *name, struct shs_section **section) {
  shs_escrow_poll();
  int status = shs_section_open(name, section);
  return status != 0 ? status : shs_section_recognise(*section);
}

/* PyTorch stores no size and no mark. The number of pages is the only sign that it is its segment.
 */
static int take_for_pytorchs(struct shs_section *section, uint64_t bytes) {
  size_t room = section->mapped - sizeof *section->header;
  section->bytes = bytes;
  if (bytes <= room && room - bytes < shs_os_page_size())
    return 0;
  return shs_fail(EINVAL,
                  "'%s' has %zu bytes, so it is not a PyTorch segment of %" PRIu64
                  " and its header of 64",
                  section->name, section->mapped, bytes);
}

int shs_name_open_now(const char *name, struct shs_memory **memory, struct shs_view *view) {
  struct shs_section *section = NULL;
  int status = open_ours(name, &section);
  if (status == 0)
    status =
        shs_segment_view(name, section->header, shs_section_trailer(section), section->bytes, view);
  return attach(status, section, memory);
}

int shs_name_unlink(const char *name) {
  struct shs_section *section = NULL;
  int status = shs_name_check(&name);
  if (status < 0)
    return status;
  status = open_ours(name, &section);
  if (section != NULL && (status == 0 || status == -EBADMSG)) {
    section->header->flags |= SHS_SEGMENT_UNLINKED;
    status = 0;
  }
  shs_section_close(section);
  return status;
}

const char *shs_name_of(const struct shs_memory *memory) {
  return section_of(memory)->name;
}

bool shs_name_persists(const struct shs_memory *memory) {
  (void)memory;
  return false;
}

bool shs_name_is_last(const struct shs_memory *memory) {
  return memory->kind == &shs_name_kind && shs_section_leave(section_of(memory));
}

static struct shs_memory *companion(const struct shs_memory *queue) {
  return section_of(queue)->companion;
}

int shs_name_spill(const struct shs_memory *queue, const void *message, size_t length,
                   struct shs_memory **spill) {
  int status = queue != NULL && companion(queue) != NULL
                   ? shs_heap_alloc_beside(companion(queue), length, spill)
                   : shs_heap_alloc(length, false, spill);
  if (status == 0)
    memcpy((*spill)->base, message, length);
  return status;
}

void shs_name_drop_queued(const struct shs_memory *queue, uint32_t tag) {
  if (queue->kind == &shs_name_kind && companion(queue) != NULL)
    (void)shs_heap_drop_queued(companion(queue), tag);
}

static int refer(struct shs_memory *memory, const struct shs_custody *custody,
                 struct shs_writer *reference) {
  struct shs_section *section = section_of(memory);
  bool holds = custody != NULL && custody->keeper != SHS_KEEPER_NONE;
  shs_put_varint(reference, SHS_MADE_ON_WINDOWS);
  shs_put(reference, &section->id, sizeof section->id);
  shs_put_varint(reference, section->bytes);
  shs_put_varint(reference, holds);
  shs_name_put_text(reference, section->name);
  return holds ? shs_escrow_refer(&section->escrow, custody, reference) : 0;
}

static int parse(struct shs_reader *reader, struct reference *reference) {
  const char *name = reference->name;
  if (shs_get_varint(reader) != SHS_MADE_ON_WINDOWS && !reader->failed)
    return shs_fail(ESTALE, "the named memory was shared on another system");
  const uint8_t *id = shs_take(reader, sizeof reference->id);
  reference->bytes = shs_get_varint(reader);
  reference->is_in_escrow = shs_get_varint_up_to(reader, 1) != 0;
  shs_name_get_text(reader, reference->name, sizeof reference->name);
  if (reader->failed || shs_name_check(&name) < 0 || name != reference->name)
    return shs_fail(EBADMSG, "the reference to named memory is damaged");
  memcpy(&reference->id, id, sizeof reference->id);
  return 0;
}

static int follow(const struct reference *reference, struct shs_memory **memory) {
  *memory = find(reference->name, reference->id, reference->bytes);
  if (*memory != NULL)
    return 0;
  struct shs_section *section = NULL;
  int status = open_ours(reference->name, &section);
  if (status == -EINVAL && section != NULL && reference->id == 0)
    status = take_for_pytorchs(section, reference->bytes);
  else if (status == 0 && section->id != reference->id)
    status = -ENOENT;
  status = attach(status, section, memory);
  if (status == -ENOENT || status == -EINVAL || status == -EPROTONOSUPPORT)
    return shs_fail(ESTALE, "the memory that had the name '%s' is gone", reference->name);
  return status;
}

static int open_reference(struct shs_reader *reader, bool uses_hold, struct shs_memory **memory) {
  struct reference reference;
  int status = parse(reader, &reference);
  if (status != 0 || (status = follow(&reference, memory)) != 0)
    return status;
  if (uses_hold && reference.is_in_escrow)
    shs_escrow_discard(reader);
  return 0;
}

static int resolve(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                   struct shs_memory **memory) {
  (void)descriptors;
  return open_reference(reader, true, memory);
}

static int peek(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                struct shs_memory **memory) {
  (void)descriptors;
  return open_reference(reader, false, memory);
}

static bool skip_to_escrow(struct shs_reader *reader) {
  struct reference reference;
  return parse(reader, &reference) == 0 && reference.is_in_escrow;
}

static void discard(struct shs_reader *reader) {
  if (skip_to_escrow(reader))
    shs_escrow_discard(reader);
}

static void transfer(struct shs_reader *reader, const struct shs_custody *custody) {
  if (skip_to_escrow(reader))
    shs_escrow_transfer(reader, custody);
}

const struct shs_kind shs_name_kind = {.method = SHS_NAME,
                                       .create = create,
                                       .destroy = destroy,
                                       .refer = refer,
                                       .resolve = resolve,
                                       .peek = peek,
                                       .discard = discard,
                                       .transfer = transfer,
                                       .count = count,
                                       .companion = companion};

int shs_pytorch_prepare(void) {
  return 0;
}

int shs_pytorch_export(const struct shs_memory *memory, struct shs_pytorch_address *address) {
  const char *name = shs_name_of(memory);
  (void)snprintf(address->manager, sizeof address->manager, NO_MANAGER);
  if (snprintf(address->name, sizeof address->name, "/%s", name) >= (int)sizeof address->name)
    return shs_fail(ENAMETOOLONG, "the name '%s' is too long for PyTorch, whose limit is %zu bytes",
                    name, sizeof address->name - 2);
  if (!shs_os_handle_is_set(section_of(memory)->event))
    return shs_fail(EEXIST, "PyTorch needs an event named '%s_event', which could not be made",
                    name);
  return 0;
}

int shs_pytorch_open(const char *manager, const char *name, uint64_t bytes,
                     struct shs_memory **memory) {
  (void)manager;
  struct shs_section *section = NULL;
  int status = shs_name_check(&name);
  if (status < 0)
    return status;
  status = open_ours(name, &section);
  if (status == -EINVAL && section != NULL)
    status = take_for_pytorchs(section, bytes);
  else if (status == 0 && (section->header->content != SHS_ARRAY || bytes > section->bytes))
    status =
        shs_fail(EINVAL, "the name '%s' does not have an array of %" PRIu64 " bytes", name, bytes);
  return attach(status, section, memory);
}
