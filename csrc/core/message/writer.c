/* Writes the table of a message: one entry for each shared memory, and one for each run of bytes
 * that copied storages cover. */
#include <stddef.h>
#include <stdlib.h>

#include "core/base/error.h"
#include "core/memory/kinds.h"
#include "core/message.h"

_Static_assert(SHS_MAX_REFERENCE <= UINT16_MAX, "a reference's length is stored in 16 bits");

static uintptr_t address_of(const struct shs_storage *storage) {
  return (uintptr_t)shs_storage_data(storage);
}

static bool travels_by_reference(const struct shs_attachment *attachment,
                                 const struct shs_custody *custody) {
  return custody != NULL && !attachment->must_copy &&
         attachment->storage->memory->kind->refer != NULL;
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Copies are ordered by address, not by memory, since wrapped memories can overlap each other. */
static int compare_addresses(const void *a, const void *b) {
  const struct shs_storage *left = ((const struct shs_attachment *)a)->storage;
  const struct shs_storage *right = ((const struct shs_attachment *)b)->storage;
  int order = COMPARE(left->memory->device, right->memory->device);
  return order != 0 ? order : COMPARE(address_of(left), address_of(right));
}

static int compare_memories(const void *a, const void *b) {
  return COMPARE((uintptr_t)((const struct shs_attachment *)a)->storage->memory,
                 (uintptr_t)((const struct shs_attachment *)b)->storage->memory);
}

/* Puts those that go by reference first, and returns how many they are. */
static size_t sort(struct shs_attachment *attachments, size_t count,
                   const struct shs_custody *custody) {
  size_t referred = 0;
  for (size_t i = 0; i < count; i++) {
    struct shs_attachment attachment = attachments[i];
    if (travels_by_reference(&attachment, custody)) {
      attachments[i] = attachments[referred];
      attachments[referred++] = attachment;
    }
  }
  if (referred > 1)
    qsort(attachments, referred, sizeof *attachments, compare_memories);
  if (count - referred > 1)
    qsort(attachments + referred, count - referred, sizeof *attachments, compare_addresses);
  return referred;
}

/* `origin` is the address that the receiver's memory starts at. */
static void put_views(struct shs_buffer *message, const struct shs_attachment *views, size_t count,
                      uintptr_t origin) {
  shs_buffer_put_varint(message, count);
  for (size_t i = 0; i < count; i++) {
    const struct shs_storage *storage = views[i].storage;
    const struct shs_layout *layout = &storage->layout;
    shs_buffer_put_varint(message, views[i].index);
    shs_buffer_put_varint(message, address_of(storage) - origin);
    uint8_t fields[] = {storage->readonly, layout->content, layout->type, layout->dims};
    shs_buffer_put(message, fields, sizeof fields);
    for (int dim = 0; dim < layout->dims; dim++)
      shs_buffer_put_varint(message, (uint64_t)layout->shape[dim]);
  }
}

static int out_of_memory(const struct shs_buffer *message) {
  return shs_fail(ENOMEM, "out of memory: there is no room for a message of more than %zu bytes",
                  message->length);
}

/* Each `put` writes one entry, for the first of `views` and those that belong with it. It sets
 * `count` to how many that was. */
static int put_reference(struct shs_buffer *message, const struct shs_attachment *views,
                         size_t *count, const struct shs_custody *custody) {
  struct shs_memory *memory = views[0].storage->memory;
  size_t together = 1;
  while (together < *count && views[together].storage->memory == memory)
    together++;
  *count = together;

  uint8_t reference[SHS_MAX_REFERENCE];
  struct shs_writer writer = shs_writer_on(reference, sizeof reference);
  int status = shs_reference_write(memory, custody, &writer);
  if (status < 0)
    return status;
  uint16_t length = (uint16_t)(writer.at - reference);
  shs_buffer_put_byte(message, SHS_BY_REFERENCE);
  shs_buffer_put(message, &length, sizeof length);
  shs_buffer_put(message, reference, length);
  put_views(message, views, together, (uintptr_t)memory->base);
  if (!message->failed)
    return 0;
  shs_reference_discard(reference, length);
  shs_reference_withdraw(memory);
  return out_of_memory(message);
}

/* The bytes that a run of overlapping views covers. */
struct extent {
  uintptr_t start, end;
  /* Zeros that the receiver puts first, so that the widest elements are aligned as they were. */
  uint8_t padding;
  size_t view_count;
};

static struct extent measure_extent(const struct shs_attachment *views, size_t count) {
  const struct shs_storage *first = views[0].storage;
  struct extent extent = {address_of(first), address_of(first), 0, 0};
  size_t widest = 0;
  do {
    const struct shs_storage *view = views[extent.view_count].storage;
    uintptr_t end = address_of(view) + shs_storage_bytes(view);
    if (end > extent.end)
      extent.end = end;
    if (shs_storage_element_size(view) > widest) {
      widest = shs_storage_element_size(view);
      extent.padding = (uint8_t)((extent.start - address_of(view)) & (widest - 1));
    }
  } while (++extent.view_count < count &&
           views[extent.view_count].storage->memory->device == first->memory->device &&
           address_of(views[extent.view_count].storage) < extent.end);
  return extent;
}

static int put_contents(struct shs_buffer *message, const struct shs_attachment *views,
                        const struct extent *extent) {
  if (!shs_buffer_reserve(message, extent->end - extent->start))
    return out_of_memory(message);
  uintptr_t done = extent->start;
  for (size_t i = 0; i < extent->view_count; i++) {
    const struct shs_storage *view = views[i].storage;
    uintptr_t end = address_of(view) + shs_storage_bytes(view);
    if (end <= done)
      continue;
    int status = shs_storage_get_bytes(view, done - address_of(view),
                                       message->bytes + message->length, end - done);
    if (status < 0)
      return status;
    message->length += end - done;
    done = end;
  }
  return 0;
}

static int put_copy(struct shs_buffer *message, const struct shs_attachment *views, size_t *count) {
  struct extent extent = measure_extent(views, *count);
  *count = extent.view_count;
  bool shared = shs_memory_is_shared(views[0].storage->memory);
  shs_buffer_put_byte(message, shared ? SHS_COPY_OF_SHARED : SHS_COPY_OF_PRIVATE);
  shs_buffer_put_byte(message, extent.padding);
  shs_buffer_put_varint(message, extent.end - extent.start);
  int status = put_contents(message, views, &extent);
  if (status < 0)
    return status;
  put_views(message, views, extent.view_count, extent.start - extent.padding);
  return message->failed ? out_of_memory(message) : 0;
}

/* Copies come first, so that no hold is taken before the work that is likeliest to fail. */
static int put_table(struct shs_buffer *message, struct shs_attachment *attachments, size_t count,
                     const struct shs_custody *custody, struct shs_buffer *memories) {
  size_t referred = sort(attachments, count, custody);
  if (!shs_buffer_reserve(memories, referred * sizeof(struct shs_memory *)))
    return out_of_memory(message);
  shs_buffer_put_varint(message, count);
  for (size_t done = referred, views; done < count; done += views) {
    views = count - done;
    int status = put_copy(message, attachments + done, &views);
    if (status < 0)
      return status;
  }
  size_t first_reference = message->length;
  for (size_t done = 0, views; done < referred; done += views) {
    views = referred - done;
    size_t held = message->length - first_reference;
    int status = put_reference(message, attachments + done, &views, custody);
    if (status < 0) {
      if (held > 0)
        shs_message_discard_entries(shs_reader_on(message->bytes + first_reference, held));
      for (size_t i = 0; i < done; i++)
        shs_reference_withdraw(attachments[i].storage->memory);
      return status;
    }
    shs_buffer_put(memories, &attachments[done].storage->memory, sizeof(struct shs_memory *));
  }
  return 0;
}

int shs_message_finish(struct shs_buffer *message, struct shs_attachment *attachments, size_t count,
                       const struct shs_custody *custody, struct shs_buffer *memories,
                       struct shs_outgoing *outgoing) {
  if (message->failed)
    return out_of_memory(message);
  uint64_t body_length = message->length - sizeof(struct shs_message_header);
  shs_buffer_patch(message, offsetof(struct shs_message_header, body_length), &body_length,
                   sizeof body_length);
  shs_buffer_clear(memories);
  int status = count > 0 ? put_table(message, attachments, count, custody, memories) : 0;
  *outgoing = (struct shs_outgoing){message->bytes, message->length,
                                    (struct shs_memory *const *)memories->bytes,
                                    memories->length / sizeof(struct shs_memory *)};
  return status;
}

void shs_outgoing_abort(const struct shs_outgoing *message) {
  if (message->memory_count > 0)
    (void)shs_message_discard(message->bytes, message->length);
  for (size_t i = 0; i < message->memory_count; i++)
    shs_reference_withdraw(message->memories[i]);
}
