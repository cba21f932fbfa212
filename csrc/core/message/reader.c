/* Reads the envelope of a message. Every byte of it is untrusted. */
#include "core/message.h"

#include "core/base/error.h"
#include "core/memory/kinds.h"

/* No element is wider than this, so no copy needs more padding to align its views. */
#define WIDEST_ELEMENT 8

/* One memory of the table. Its views follow it. */
struct entry {
  uint8_t carriage, padding;
  const uint8_t *bytes; /* the reference, or the contents */
  size_t length, view_count;
};

struct view {
  size_t index, offset;
  uint8_t readonly;
  struct shs_layout layout;
};

int shs_message_damaged(const char *how) {
  return shs_fail(EBADMSG, "the message is damaged: %s", how);
}

static uint8_t get_byte(struct shs_reader *reader) {
  if (reader->at < reader->end)
    return *reader->at++;
  reader->failed = true;
  return 0;
}

static bool read_entry(struct shs_reader *table, struct entry *entry) {
  *entry = (struct entry){.carriage = get_byte(table)};
  if (entry->carriage == SHS_BY_REFERENCE) {
    uint16_t length;
    shs_get(table, &length, sizeof length);
    entry->length = length;
  } else {
    entry->padding = get_byte(table);
    entry->length = shs_get_varint(table);
  }
  entry->bytes = shs_take(table, entry->length);
  entry->view_count = shs_get_varint(table);
  return !table->failed && entry->carriage <= SHS_COPY_OF_SHARED &&
         entry->padding < WIDEST_ELEMENT && entry->view_count > 0;
}

static bool read_view(struct shs_reader *table, struct view *view) {
  view->index = shs_get_varint(table);
  view->offset = shs_get_varint(table);
  view->readonly = get_byte(table);
  struct shs_layout *layout = &view->layout;
  *layout = (struct shs_layout){0};
  layout->content = get_byte(table);
  layout->type = get_byte(table);
  layout->dims = get_byte(table);
  if (layout->dims > SHS_MAX_DIMS)
    return false;
  for (int dim = 0; dim < layout->dims; dim++)
    layout->shape[dim] = (int64_t)shs_get_varint(table);
  return !table->failed && view->readonly <= 1;
}

/* Whether a view is sound, as far as can be told without opening its memory. */
static bool view_fits(const struct view *view, const struct entry *entry) {
  int64_t count;
  size_t bytes;
  if (shs_layout_measure(&view->layout, &count, &bytes) < 0)
    return false;
  if (entry->carriage == SHS_BY_REFERENCE)
    return true;
  size_t room = entry->padding + entry->length;
  return shs_content_can_be_copied(view->layout.content) && view->offset <= room &&
         bytes <= room - view->offset;
}

static int check_table(struct shs_reader table, size_t storage_count) {
  size_t views = 0;
  while (table.at < table.end) {
    struct entry entry;
    if (!read_entry(&table, &entry))
      return shs_message_damaged("a memory is cut short or unknown");
    for (size_t i = 0; i < entry.view_count; i++, views++) {
      struct view view;
      if (!read_view(&table, &view) || view.index >= storage_count || !view_fits(&view, &entry))
        return shs_message_damaged("a storage is cut short or does not fit its memory");
    }
  }
  if (views != storage_count || views == 0)
    return shs_message_damaged("it does not have the storages that it counts");
  return 0;
}

/* Gives 1 if there is a table, which it does not check. */
static int parse_header(const void *bytes, size_t length, struct shs_message *message) {
  struct shs_reader reader = shs_reader_on(bytes, length);
  struct shs_message_header header;
  shs_get(&reader, &header, sizeof header);
  if (memcmp(header.magic, SHS_MESSAGE_MAGIC, sizeof header.magic) != 0)
    return shs_fail(EBADMSG, "the bytes are not an shstore message");
  if (header.version != SHS_MESSAGE_VERSION)
    return shs_fail_version("the message", header.version, SHS_MESSAGE_VERSION);
  const uint8_t *body = shs_take(&reader, header.body_length);
  if (body == NULL)
    return shs_message_damaged("it is cut short");
  bool has_table = reader.at < reader.end;
  message->body = shs_reader_on(body, header.body_length);
  message->storage_count = has_table ? shs_get_varint(&reader) : 0;
  message->table = reader;
  message->loan = 0;
  message->next_entry = reader.at;
  return has_table;
}

int shs_message_parse(const void *bytes, size_t length, struct shs_message *message) {
  int status = parse_header(bytes, length, message);
  return status > 0 ? check_table(message->table, message->storage_count) : status;
}

/* Moves to the next reference. It ends at anything that makes no sense. */
static bool next_reference(struct shs_reader *table, struct entry *entry) {
  while (table->at < table->end && read_entry(table, entry)) {
    struct view view;
    for (size_t i = 0; i < entry->view_count; i++)
      if (!read_view(table, &view))
        return false;
    if (entry->carriage == SHS_BY_REFERENCE)
      return true;
  }
  return false;
}

bool shs_message_has_references(const struct shs_message *message) {
  struct shs_reader table = message->table;
  struct entry entry;
  return next_reference(&table, &entry);
}

void shs_message_discard_entries(struct shs_reader table) {
  struct entry entry;
  while (next_reference(&table, &entry))
    shs_reference_discard(entry.bytes, entry.length);
}

int shs_message_discard(const void *message, size_t length) {
  struct shs_message parsed;
  int status = shs_message_parse(message, length, &parsed);
  if (status == 0)
    shs_message_discard_entries(parsed.table);
  return status;
}

void shs_message_transfer_entries(struct shs_reader table, const struct shs_custody *custody) {
  struct entry entry;
  while (next_reference(&table, &entry))
    shs_reference_transfer(entry.bytes, entry.length, custody);
}

int shs_message_transfer(const void *message, size_t length, const struct shs_custody *custody) {
  struct shs_message parsed;
  int status = parse_header(message, length, &parsed);
  if (status > 0)
    shs_message_transfer_entries(parsed.table, custody);
  return status < 0 ? status : 0;
}

bool shs_message_is_one_block(const struct shs_message *message) {
  struct shs_reader table = message->table;
  struct entry entry;
  return message->storage_count == 1 && read_entry(&table, &entry) &&
         entry.carriage == SHS_BY_REFERENCE && entry.length > 0 && entry.bytes[0] == SHS_HEAP;
}

static int make_copy(const struct entry *entry, struct shs_memory **memory) {
  struct shs_placement placement = {
      .method = entry->carriage == SHS_COPY_OF_SHARED ? SHS_HEAP : SHS_PRIVATE, .device = SHS_HOST};
  struct shs_layout layout = shs_flat_layout(SHS_UINT8, (int64_t)(entry->padding + entry->length));
  int status = shs_memory_create(&placement, &layout, memory);
  if (status < 0)
    return status;
  memset((*memory)->base, 0, entry->padding);
  memcpy((*memory)->base + entry->padding, entry->bytes, entry->length);
  return 0;
}

static int make_views(struct shs_reader *table, size_t count, struct shs_memory *memory,
                      struct shs_storage *storages) {
  for (size_t i = 0; i < count; i++) {
    struct view view;
    read_view(table, &view);
    struct shs_storage *storage = &storages[view.index];
    if (storage->memory != NULL)
      return shs_message_damaged("two storages have one index");
    int status = shs_storage_on(memory, view.offset, &view.layout, view.readonly, storage);
    if (status < 0)
      return status == -EINVAL ? shs_message_damaged(shs_error_message()) : status;
  }
  return 0;
}

static int make_entry(struct shs_message *message, bool keeps_hold,
                      const struct shs_descriptors *descriptors, struct shs_storage *storages) {
  struct shs_reader table = {message->next_entry, message->table.end, false};
  struct entry entry;
  read_entry(&table, &entry);
  struct shs_memory *memory;
  int status;
  if (entry.carriage != SHS_BY_REFERENCE)
    status = make_copy(&entry, &memory);
  else if (keeps_hold)
    status = shs_reference_peek(entry.bytes, entry.length, descriptors, &memory);
  else
    status = shs_reference_resolve(entry.bytes, entry.length, descriptors, &memory);
  if (status < 0)
    return status;
  if (message->loan != 0 && entry.carriage == SHS_BY_REFERENCE)
    memory->loan = message->loan;
  status = make_views(&table, entry.view_count, memory, storages);
  shs_memory_release(memory);
  if (status == 0)
    message->next_entry = table.at;
  return status;
}

int shs_message_open(struct shs_message *message, bool keeps_holds,
                     const struct shs_descriptors *descriptors, struct shs_storage *storages) {
  int status = 0;
  while (status == 0 && message->next_entry < message->table.end)
    status = make_entry(message, keeps_holds, descriptors, storages);
  return status;
}
