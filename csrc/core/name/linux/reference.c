/* References to named memory. The id and the inode tell the segment from a later one of the same
 * name, and `ticket` finds the hold that this one message has on it. */
#include "core/base/error.h"
#include "core/memory/kinds.h"
#include "core/name/linux/internal.h"
#include "core/name/linux/tickets.h"

struct reference {
  uint64_t id, inode;
  struct shs_ticket_id ticket;
  char name[SHS_MAX_NAME + 1];
};

static bool take_pytorch_mark(struct shs_reader *reader) {
  return shs_get_varint_up_to(reader, SHS_MADE_BY_PYTORCH) == SHS_MADE_BY_PYTORCH;
}

static int parse(struct shs_reader *reader, struct reference *reference) {
  const char *name = reference->name;
  const uint8_t *id = shs_take(reader, sizeof reference->id);
  reference->inode = shs_get_varint(reader);
  reference->ticket.slot = (uint32_t)shs_get_varint(reader);
  reference->ticket.serial = (uint32_t)shs_get_varint(reader);
  shs_name_get_text(reader, reference->name, sizeof reference->name);
  if (reader->failed || shs_name_check(&name) < 0 || name != reference->name)
    return shs_fail(EBADMSG, "the reference to named memory is damaged");
  memcpy(&reference->id, id, sizeof reference->id);
  return 0;
}

/* A ticket can be tied only to a named queue, since other processes must be able to check that it
 * exists. The ticket of a queue never is: two that held each other would stay for ever. */
static struct shs_ticket_terms terms_for(const struct shs_held_segment *segment,
                                         const struct shs_custody *custody) {
  shs_segment_renew_grace(segment);
  if (custody->keeper != SHS_KEEPER_QUEUE)
    return (struct shs_ticket_terms){.keeper = custody->keeper};
  if (custody->queue->kind != &shs_name_kind ||
      shs_content_stores_messages(segment->header->content))
    return (struct shs_ticket_terms){.keeper = SHS_KEEPER_MESSAGE};
  const struct shs_held_segment *queue = shs_name_segment(custody->queue);
  queue->header->flags |= SHS_SEGMENT_KEEPS_OTHERS;
  return (struct shs_ticket_terms){SHS_KEEPER_QUEUE, queue->inode, custody->tag};
}

static struct shs_ticket *tickets_of(const struct shs_held_segment *segment) {
  return shs_segment_trailer_of(segment)->tickets;
}

int shs_name_refer(struct shs_memory *memory, const struct shs_custody *custody,
                   struct shs_writer *reference) {
  const struct shs_held_segment *segment = shs_name_segment(memory);
  struct shs_ticket_id ticket = {0};
  if (custody != NULL && custody->keeper != SHS_KEEPER_NONE) {
    struct shs_ticket_terms terms = terms_for(segment, custody);
    ticket = shs_ticket_issue(tickets_of(segment), &terms);
  }
  shs_put_varint(reference, SHS_MADE_BY_SHSTORE);
  shs_put(reference, &segment->id, sizeof segment->id);
  shs_put_varint(reference, segment->inode);
  shs_put_varint(reference, ticket.slot);
  shs_put_varint(reference, ticket.serial);
  shs_name_put_text(reference, segment->name);
  return 0;
}

static bool is_referred_to(const struct shs_segment_file *file, const struct reference *reference) {
  return file->header.id == reference->id && file->info.inode == reference->inode;
}

static int find_or_attach(const struct reference *reference, struct shs_memory **memory) {
  *memory = shs_name_find(reference->id, reference->inode);
  if (*memory != NULL)
    return 0;
  struct shs_segment_file file;
  int status = shs_segment_open(reference->name, &file);
  if (status == 0 && is_referred_to(&file, reference))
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
  if (status == 0 && use_hold && reference.ticket.serial != 0)
    shs_ticket_drop(tickets_of(shs_name_segment(*memory)), reference.ticket);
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

static void drop_ticket_unlocked(const struct reference *reference) {
  struct shs_segment_file file;
  if (shs_segment_open(reference->name, &file) == 0 && is_referred_to(&file, reference))
    shs_segment_drop_ticket(&file, reference->ticket);
  shs_segment_close(&file);
}

void shs_name_transfer(struct shs_reader *reader, const struct shs_custody *custody) {
  struct reference reference;
  struct shs_memory *memory = NULL;
  if (take_pytorch_mark(reader)) {
    if (custody->keeper == SHS_KEEPER_NONE && shs_pytorch_resolve(reader, true, &memory) == 0)
      shs_memory_release(memory);
    return;
  }
  if (parse(reader, &reference) < 0 || reference.ticket.serial == 0)
    return;
  int status = find_or_attach(&reference, &memory);
  if (status == -EBUSY && custody->keeper == SHS_KEEPER_NONE)
    drop_ticket_unlocked(&reference);
  if (status < 0)
    return;
  const struct shs_held_segment *segment = shs_name_segment(memory);
  if (custody->keeper == SHS_KEEPER_NONE) {
    shs_ticket_drop(tickets_of(segment), reference.ticket);
  } else {
    struct shs_ticket_terms terms = terms_for(segment, custody);
    shs_ticket_transfer(tickets_of(segment), reference.ticket, &terms);
  }
  shs_memory_release(memory);
}

void shs_name_discard(struct shs_reader *reader) {
  shs_name_transfer(reader, &(struct shs_custody){.keeper = SHS_KEEPER_NONE});
}
