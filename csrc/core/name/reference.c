/* References to named memory. The id and the inode tell the segment from a later one of the same
 * name, and the stub finds the ticket that holds it for this one message. */
#include "core/base/error.h"
#include "core/memory/kinds.h"
#include "core/name/internal.h"
#include "core/name/pytorch.h"
#include "core/name/tickets.h"

struct reference {
  uint64_t id, inode;
  struct shs_stub stub;
  char name[SHS_MAX_NAME + 1];
};

void shs_name_put_text(struct shs_writer *reference, const char *text) {
  size_t length = strlen(text);
  shs_put_varint(reference, length);
  shs_put(reference, text, length);
}

void shs_name_get_text(struct shs_reader *reference, char *text, size_t room) {
  uint64_t length = shs_get_varint_up_to(reference, room - 1);
  shs_get(reference, text, length);
  text[length] = '\0';
  reference->failed |= strlen(text) != length;
}

static bool take_pytorch_mark(struct shs_reader *reader) {
  return shs_get_varint_up_to(reader, SHS_MADE_BY_PYTORCH) == SHS_MADE_BY_PYTORCH;
}

static int parse(struct shs_reader *reader, struct reference *reference) {
  const char *name = reference->name;
  const uint8_t *id = shs_take(reader, sizeof reference->id);
  reference->inode = shs_get_varint(reader);
  reference->stub.slot = (uint32_t)shs_get_varint(reader);
  reference->stub.serial = (uint32_t)shs_get_varint(reader);
  shs_name_get_text(reader, reference->name, sizeof reference->name);
  if (reader->failed || shs_name_check(&name) < 0 || name != reference->name)
    return shs_fail(EBADMSG, "the reference to named memory is damaged");
  memcpy(&reference->id, id, sizeof reference->id);
  return 0;
}

/* Only a named queue can be seen from another name. A queue is never tied to a queue, since two
 * that were tied to each other would stay for ever. */
static struct shs_ticket_terms agree_terms(const struct shs_tenure *tenure,
                                           const struct shs_custody *custody) {
  shs_tenure_renew(tenure);
  if (custody->keeper != SHS_KEEPER_QUEUE)
    return (struct shs_ticket_terms){.keeper = custody->keeper};
  if (custody->queue->kind != &shs_name_kind || tenure->header->content == SHS_CHANNEL)
    return (struct shs_ticket_terms){.keeper = SHS_KEEPER_MESSAGE};
  const struct shs_tenure *queue = shs_name_tenure(custody->queue);
  queue->header->flags |= SHS_SEGMENT_KEEPS_OTHERS;
  return (struct shs_ticket_terms){SHS_KEEPER_QUEUE, queue->inode, custody->tag};
}

static struct shs_ticket *tickets_of(const struct shs_tenure *tenure) {
  return shs_tenure_trailer(tenure)->tickets;
}

int shs_name_refer(struct shs_memory *memory, const struct shs_custody *custody,
                   struct shs_writer *reference) {
  const struct shs_tenure *tenure = shs_name_tenure(memory);
  struct shs_stub stub = {0};
  if (custody != NULL && custody->keeper != SHS_KEEPER_NONE) {
    struct shs_ticket_terms terms = agree_terms(tenure, custody);
    stub = shs_ticket_issue(tickets_of(tenure), &terms);
  }
  shs_put_varint(reference, SHS_MADE_BY_SHSTORE);
  shs_put(reference, &tenure->id, sizeof tenure->id);
  shs_put_varint(reference, tenure->inode);
  shs_put_varint(reference, stub.slot);
  shs_put_varint(reference, stub.serial);
  shs_name_put_text(reference, tenure->name);
  return 0;
}

static int find_or_attach(const struct reference *reference, struct shs_memory **memory) {
  *memory = shs_name_find(reference->id, reference->inode);
  if (*memory != NULL)
    return 0;
  struct shs_segment_file file;
  int status = shs_segment_open(reference->name, &file);
  if (status == 0 && file.header.id == reference->id && file.info.inode == reference->inode)
    status = shs_name_attach(&file, memory);
  else if (status == 0 || status == -EINVAL || status == -EPROTONOSUPPORT)
    status = -ENOENT;
  shs_segment_close(&file);
  if (status == -ENOENT)
    return shs_fail(ESTALE, "the memory that had the name '%s' is gone", reference->name);
  return status;
}

static int open_reference(struct shs_reader *reader, bool use_hold, struct shs_memory **memory) {
  if (take_pytorch_mark(reader))
    return shs_pytorch_resolve(reader, use_hold, memory);
  struct reference reference;
  int status = parse(reader, &reference);
  if (status == 0)
    status = find_or_attach(&reference, memory);
  if (status == 0 && use_hold && reference.stub.serial != 0)
    shs_ticket_drop(tickets_of(shs_name_tenure(*memory)), reference.stub);
  return status;
}

int shs_name_resolve(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                     struct shs_memory **memory) {
  (void)descriptors;
  return open_reference(reader, true, memory);
}

int shs_name_peek(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                  struct shs_memory **memory) {
  (void)descriptors;
  return open_reference(reader, false, memory);
}

void shs_name_transfer(struct shs_reader *reader, const struct shs_custody *custody) {
  struct reference reference;
  struct shs_memory *memory = NULL;
  if (take_pytorch_mark(reader)) {
    if (custody->keeper == SHS_KEEPER_NONE && shs_pytorch_resolve(reader, true, &memory) == 0)
      shs_memory_release(memory);
    return;
  }
  if (parse(reader, &reference) < 0 || reference.stub.serial == 0 ||
      find_or_attach(&reference, &memory) < 0)
    return;
  const struct shs_tenure *tenure = shs_name_tenure(memory);
  if (custody->keeper == SHS_KEEPER_NONE) {
    shs_ticket_drop(tickets_of(tenure), reference.stub);
  } else {
    struct shs_ticket_terms terms = agree_terms(tenure, custody);
    shs_ticket_transfer(tickets_of(tenure), reference.stub, &terms);
  }
  shs_memory_release(memory);
}

void shs_name_discard(struct shs_reader *reader) {
  shs_name_transfer(reader, &(struct shs_custody){.keeper = SHS_KEEPER_NONE});
}
