#include "core/message/value.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/error.h"

/* A Lua number holds every whole number up to this exactly. */
#define LARGEST_EXACT (INT64_C(1) << 53)

/* A value that may be repeated: where its tag is in the message, and where its part is in the list.
 * Both rise through a list of marks, so it can be searched by either. */
struct mark {
  size_t place, index;
};

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_places(const void *a, const void *b) {
  return COMPARE(((const struct mark *)a)->place, ((const struct mark *)b)->place);
}

static int compare_indices(const void *a, const void *b) {
  return COMPARE(((const struct mark *)a)->index, ((const struct mark *)b)->index);
}

static const struct mark *find_mark(const struct shs_buffer *marks, struct mark wanted,
                                    int (*compare)(const void *, const void *)) {
  size_t count = marks->length / sizeof wanted;
  return count > 0 ? bsearch(&wanted, marks->bytes, count, sizeof wanted, compare) : NULL;
}

static int out_of_memory(void) {
  return shs_fail(ENOMEM, "out of memory: there is no room for the parts of a value");
}

static uint64_t entries_of(const shstore_value *part) {
  if (part->kind != SHSTORE_VALUE_TABLE)
    return 0;
  return part->as.table.items + 2 * (uint64_t)part->as.table.pairs;
}

static bool is_key_entry(const shstore_value *table, uint64_t entry) {
  return entry >= table->as.table.items && (entry - table->as.table.items) % 2 == 0;
}

static bool can_be_key(const shstore_value *part) {
  return part->kind != SHSTORE_VALUE_NIL &&
         (part->kind != SHSTORE_VALUE_NUMBER || !isnan(part->as.number));
}

/* Writing */

struct writing {
  struct shs_buffer *message, tables;
  const shstore_value *parts;
  size_t next, count, object_count;
};

static void put_tagged(struct shs_buffer *message, enum shs_tag tag, const void *bytes,
                       size_t length) {
  shs_buffer_put_byte(message, (uint8_t)tag);
  shs_buffer_put(message, bytes, length);
}

static void put_integer(struct shs_buffer *message, int64_t integer) {
  if (integer >= 0 && integer < SHS_SMALL_INTEGERS)
    shs_buffer_put_byte(message, (uint8_t)(SHS_TAG_SMALL_INTEGER + integer));
  else if (integer >= INT32_MIN && integer <= INT32_MAX)
    put_tagged(message, SHS_TAG_INT32, &(int32_t){(int32_t)integer}, sizeof(int32_t));
  else if (integer >= -LARGEST_EXACT && integer <= LARGEST_EXACT)
    put_tagged(message, SHS_TAG_DOUBLE, &(double){(double)integer}, sizeof(double));
  else
    put_tagged(message, SHS_TAG_INT64, &integer, sizeof integer);
}

static int put_string(struct shs_buffer *message, const shstore_value *part) {
  if (part->as.string.bytes == NULL && part->as.string.length > 0)
    return shs_fail(EINVAL, "a string's bytes are NULL");
  shs_wire_put_string(message, part->as.string.bytes, part->as.string.length);
  return 0;
}

static int put_object(const struct writing *writing, size_t index) {
  if (index >= writing->object_count)
    return shs_fail(EINVAL, "the value has object %zu, and only %zu were given", index,
                    writing->object_count);
  shs_buffer_put_byte(writing->message, SHS_TAG_STORAGE);
  shs_buffer_put_varint(writing->message, index);
  return 0;
}

static int put_repeat(const struct writing *writing, size_t index) {
  const struct mark *table = find_mark(&writing->tables, (struct mark){0, index}, compare_indices);
  if (table == NULL)
    return shs_fail(EINVAL, "the value repeats part %zu, which is not an earlier table", index);
  writing->message->bytes[table->place] |= SHS_TAG_REPEATED;
  shs_buffer_put_byte(writing->message, SHS_TAG_REPEAT);
  shs_buffer_put_varint(writing->message, table->place);
  return 0;
}

static int put_value(struct writing *writing, int depth, bool is_key);

static int put_table(struct writing *writing, const shstore_value *table, int depth) {
  if (depth == SHS_MAX_NESTING)
    return shs_fail(EINVAL, "the value is nested more than %d deep", SHS_MAX_NESTING);
  struct mark mark = {writing->message->length, writing->next - 1};
  struct shs_table_counts counts = {table->as.table.items, table->as.table.pairs};
  shs_buffer_put(&writing->tables, &mark, sizeof mark);
  put_tagged(writing->message, SHS_TAG_TABLE, &counts, sizeof counts);
  int status = writing->tables.failed || writing->message->failed ? out_of_memory() : 0;
  for (uint64_t entry = 0; entry < entries_of(table) && status == 0; entry++)
    status = put_value(writing, depth + 1, is_key_entry(table, entry));
  return status;
}

static int put_value(struct writing *writing, int depth, bool is_key) {
  if (writing->next == writing->count)
    return shs_fail(EINVAL, "the value needs more than its %zu parts", writing->count);
  const shstore_value *part = &writing->parts[writing->next++];
  struct shs_buffer *message = writing->message;
  if (is_key && !can_be_key(part))
    return shs_fail(EINVAL, "a table's key is nil or NaN");
  switch (part->kind) {
  case SHSTORE_VALUE_NIL:
    shs_buffer_put_byte(message, SHS_TAG_NIL);
    return 0;
  case SHSTORE_VALUE_BOOLEAN:
    shs_buffer_put_byte(message, part->as.boolean ? SHS_TAG_TRUE : SHS_TAG_FALSE);
    return 0;
  case SHSTORE_VALUE_INTEGER:
    put_integer(message, part->as.integer);
    return 0;
  case SHSTORE_VALUE_UINT64:
    put_tagged(message, SHS_TAG_UINT64, &part->as.uint64, sizeof(uint64_t));
    return 0;
  case SHSTORE_VALUE_NUMBER:
    put_tagged(message, SHS_TAG_DOUBLE, &part->as.number, sizeof(double));
    return 0;
  case SHSTORE_VALUE_STRING:
    return put_string(message, part);
  case SHSTORE_VALUE_OBJECT:
    return put_object(writing, part->as.index);
  case SHSTORE_VALUE_TABLE:
    return put_table(writing, part, depth);
  case SHSTORE_VALUE_REPEAT:
    return put_repeat(writing, part->as.index);
  }
  return shs_fail(EINVAL, "part %zu of the value is of no known kind", writing->next - 1);
}

int shs_value_write(struct shs_buffer *message, const shstore_value parts[], size_t count,
                    size_t object_count) {
  struct writing writing = {
      .message = message, .parts = parts, .count = count, .object_count = object_count};
  int status = put_value(&writing, 0, false);
  shs_buffer_free(&writing.tables);
  if (status == 0 && writing.next < count)
    return shs_fail(EINVAL, "the value ends after %zu of its %zu parts", writing.next, count);
  return status;
}

/* Reading */

struct reading {
  const struct shs_incoming *incoming;
  struct shs_reader body;
  struct shs_buffer *parts, repeated;
};

static const shstore_value *part_at(const struct reading *reading, size_t index) {
  return (const shstore_value *)reading->parts->bytes + index;
}

static shstore_value integer_part(int64_t integer) {
  return (shstore_value){SHSTORE_VALUE_INTEGER, {.integer = integer}};
}

/* Lua writes a smaller whole number under another tag, so one that has this tag came from a host as
 * a SHSTORE_VALUE_NUMBER, and stays one. */
static shstore_value get_double(struct shs_reader *body) {
  double number;
  shs_get(body, &number, sizeof number);
  if (fabs(number) > INT32_MAX && fabs(number) <= LARGEST_EXACT && number == trunc(number))
    return integer_part((int64_t)number);
  return (shstore_value){SHSTORE_VALUE_NUMBER, {.number = number}};
}

static shstore_value get_int32(struct shs_reader *body) {
  int32_t integer;
  shs_get(body, &integer, sizeof integer);
  return integer_part(integer);
}

static shstore_value get_64_bits(struct shs_reader *body, shstore_value_kind kind) {
  shstore_value part = {.kind = kind};
  shs_get(body, &part.as, sizeof(uint64_t));
  return part;
}

static shstore_value get_string(struct shs_reader *body, size_t length) {
  return (shstore_value){SHSTORE_VALUE_STRING, {.string = {shs_take(body, length), length}}};
}

static shstore_value get_counts(struct shs_reader *body) {
  struct shs_table_counts counts;
  shs_get(body, &counts, sizeof counts);
  return (shstore_value){SHSTORE_VALUE_TABLE, {.table = {counts.items, counts.pairs}}};
}

static int get_object(struct reading *reading, shstore_value *part) {
  *part = (shstore_value){SHSTORE_VALUE_OBJECT, {.index = shs_get_varint(&reading->body)}};
  if (part->as.index >= reading->incoming->message.storage_count)
    return shs_message_damaged("it refers to a storage that it does not have");
  return 0;
}

/* Only a table has an identity to keep. Anything else is simply given again. */
static int get_repeat(struct reading *reading, shstore_value *part) {
  struct mark wanted = {shs_get_varint(&reading->body), 0};
  const struct mark *mark = find_mark(&reading->repeated, wanted, compare_places);
  if (mark == NULL)
    return shs_message_damaged("it repeats a value that it does not have");
  *part = *part_at(reading, mark->index);
  if (part->kind == SHSTORE_VALUE_TABLE)
    *part = (shstore_value){SHSTORE_VALUE_REPEAT, {.index = mark->index}};
  return 0;
}

static int refuse(uint8_t kind) {
  switch (kind) {
  case SHS_TAG_FUNCTION:
  case SHS_TAG_REUSABLE_FUNCTION:
  case SHS_TAG_MODULE:
  case SHS_TAG_MODULE_MEMBER:
    return shs_fail(EPERM, "the message has a function or a module, which only Lua may load");
  case SHS_TAG_TABLE_WITH_METATABLE:
  case SHS_TAG_REGISTERED:
  case SHS_TAG_REGISTERED_OBJECT:
  case SHS_TAG_EXTENSION_OBJECT:
    return shs_fail(ENOMSG, "the message has a metatable, a registered value or another object "
                            "that only Lua can make");
  default:
    return shs_message_damaged("a value is of no known kind");
  }
}

static int get_part(struct reading *reading, uint8_t kind, shstore_value *part) {
  struct shs_reader *body = &reading->body;
  if (kind >= SHS_TAG_SHORT_STRING)
    *part = get_string(body, kind - SHS_TAG_SHORT_STRING);
  else if (kind >= SHS_TAG_SMALL_INTEGER)
    *part = integer_part(kind - SHS_TAG_SMALL_INTEGER);
  else if (kind == SHS_TAG_NIL)
    *part = (shstore_value){.kind = SHSTORE_VALUE_NIL};
  else if (kind == SHS_TAG_FALSE || kind == SHS_TAG_TRUE)
    *part = (shstore_value){SHSTORE_VALUE_BOOLEAN, {.boolean = kind == SHS_TAG_TRUE}};
  else if (kind == SHS_TAG_INT32)
    *part = get_int32(body);
  else if (kind == SHS_TAG_DOUBLE)
    *part = get_double(body);
  else if (kind == SHS_TAG_INT64 || kind == SHS_TAG_UINT64)
    *part = get_64_bits(body, kind == SHS_TAG_INT64 ? SHSTORE_VALUE_INTEGER : SHSTORE_VALUE_UINT64);
  else if (kind == SHS_TAG_STRING)
    *part = get_string(body, shs_get_varint(body));
  else if (kind == SHS_TAG_TABLE)
    *part = get_counts(body);
  else if (kind == SHS_TAG_STORAGE)
    return get_object(reading, part);
  else if (kind == SHS_TAG_REPEAT)
    return get_repeat(reading, part);
  else
    return refuse(kind);
  return 0;
}

static int append(struct reading *reading, const uint8_t *tag, const shstore_value *part) {
  if (*tag & SHS_TAG_REPEATED) {
    struct mark mark = {(size_t)(tag - (const uint8_t *)reading->incoming->bytes),
                        reading->parts->length / sizeof *part};
    shs_buffer_put(&reading->repeated, &mark, sizeof mark);
  }
  shs_buffer_put(reading->parts, part, sizeof *part);
  return reading->parts->failed || reading->repeated.failed ? out_of_memory() : 0;
}

static int get_value(struct reading *reading, int depth, bool is_key) {
  shstore_value part = {0};
  const uint8_t *tag = shs_take(&reading->body, 1);
  int status = tag != NULL ? get_part(reading, *tag & (uint8_t)~SHS_TAG_REPEATED, &part) : 0;
  if (tag == NULL || reading->body.failed)
    return shs_message_damaged("a value is cut short");
  if (status < 0)
    return status;
  if (is_key && !can_be_key(&part))
    return shs_message_damaged("a key is nil or NaN");
  if (part.kind == SHSTORE_VALUE_TABLE && depth == SHS_MAX_NESTING)
    return shs_fail(EBADMSG, "the message is nested more than %d deep", SHS_MAX_NESTING);
  status = append(reading, tag, &part);
  for (uint64_t entry = 0; entry < entries_of(&part) && status == 0; entry++)
    status = get_value(reading, depth + 1, is_key_entry(&part, entry));
  return status;
}

int shs_value_read(struct shs_incoming *incoming, struct shs_buffer *parts) {
  int status = shs_incoming_parse(incoming);
  if (status < 0)
    return status;
  struct reading reading = {.incoming = incoming, .body = incoming->message.body, .parts = parts};
  status = get_value(&reading, 0, false);
  shs_buffer_free(&reading.repeated);
  if (status == 0 && reading.body.at < reading.body.end)
    return shs_message_damaged("it has more than one value");
  return status < 0 ? status : shs_incoming_open(incoming);
}
