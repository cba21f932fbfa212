#include "core/sharing/handle.h"

#include "core/base/checksum.h"
#include "core/base/error.h"

#define VERSION 1
#define FLAG_READONLY 1
#define PREFIX_LENGTH (sizeof SHS_HANDLE_PREFIX - 1)
#define MAX_CHECKED (SHS_MAX_HANDLE_BODY + sizeof(uint32_t))
#define MAX_DIGITS ((MAX_CHECKED * 4 + 2) / 3)

_Static_assert(PREFIX_LENGTH + MAX_DIGITS < SHS_MAX_HANDLE, "the longest handle must fit");

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

static int8_t digit_values[256];

__attribute__((constructor)) static void fill_digit_values(void) {
  memset(digit_values, -1, sizeof digit_values);
  for (int8_t value = 0; value < 64; value++)
    digit_values[(uint8_t)digits[value]] = value;
}

static size_t write_digits(const uint8_t *bytes, size_t length, char *text) {
  size_t count = 0;
  uint32_t pending = 0, bits = 0;
  for (size_t i = 0; i < length; i++) {
    pending = pending << 8 | bytes[i];
    for (bits += 8; bits >= 6; bits -= 6)
      text[count++] = digits[(pending >> (bits - 6)) & 63];
  }
  if (bits > 0)
    text[count++] = digits[(pending << (6 - bits)) & 63];
  return count;
}

/* Returns the number of bytes, or 0 unless the text is just what write_digits makes of them. */
static size_t read_digits(const char *text, size_t count, uint8_t *bytes) {
  size_t length = 0;
  uint32_t pending = 0, bits = 0;
  for (size_t i = 0; i < count; i++) {
    int8_t value = digit_values[(uint8_t)text[i]];
    if (value < 0)
      return 0;
    pending = pending << 6 | (uint8_t)value;
    bits += 6;
    if (bits >= 8) {
      bits -= 8;
      bytes[length++] = (uint8_t)(pending >> bits);
    }
  }
  return bits < 6 && (pending & ((1U << bits) - 1)) == 0 ? length : 0;
}

size_t shs_handle_spell(const uint8_t *body, size_t length, char text[SHS_MAX_HANDLE]) {
  uint8_t checked[MAX_CHECKED];
  uint32_t checksum = shs_crc32(body, length);
  memcpy(checked, body, length);
  memcpy(checked + length, &checksum, sizeof checksum);
  memcpy(text, SHS_HANDLE_PREFIX, PREFIX_LENGTH);
  size_t count = write_digits(checked, length + sizeof checksum, text + PREFIX_LENGTH);
  text[PREFIX_LENGTH + count] = '\0';
  return PREFIX_LENGTH + count;
}

size_t shs_handle_format(const struct shs_handle *handle, char text[SHS_MAX_HANDLE]) {
  const struct shs_layout *layout = &handle->layout;
  uint8_t body[SHS_MAX_HANDLE_BODY];
  struct shs_writer writer = shs_writer_on(body, sizeof body);
  const uint8_t head[] = {VERSION, handle->readonly ? FLAG_READONLY : 0, layout->content,
                          layout->type, layout->dims};
  shs_put(&writer, head, sizeof head);
  for (int dim = 0; dim < layout->dims; dim++)
    shs_put_varint(&writer, (uint64_t)layout->shape[dim]);
  shs_put_varint(&writer, handle->offset);
  shs_put(&writer, handle->reference, handle->reference_length);
  return shs_handle_spell(body, (size_t)(writer.at - body), text);
}

const char *shs_trim_spaces(const char *text, size_t *length) {
  while (*length > 0 && shs_is_space(text[*length - 1]))
    --*length;
  for (; *length > 0 && shs_is_space(*text); --*length)
    text++;
  return text;
}

bool shs_handle_has_prefix(const char *text, size_t length) {
  text = shs_trim_spaces(text, &length);
  return length >= PREFIX_LENGTH && memcmp(text, SHS_HANDLE_PREFIX, PREFIX_LENGTH) == 0;
}

/* Returns the length of the body less its checksum, or 0 if it is damaged. */
static size_t read_body(const char *text, size_t count, uint8_t body[MAX_CHECKED]) {
  uint32_t checksum;
  size_t length = count <= MAX_DIGITS ? read_digits(text, count, body) : 0;
  if (length <= sizeof checksum)
    return 0;
  length -= sizeof checksum;
  memcpy(&checksum, body + length, sizeof checksum);
  return checksum == shs_crc32(body, length) ? length : 0;
}

static bool read_fields(struct shs_reader *reader, struct shs_handle *handle) {
  uint8_t head[4];
  shs_get(reader, head, sizeof head);
  handle->readonly = head[0] == FLAG_READONLY;
  handle->layout = (struct shs_layout){.content = head[1], .type = head[2], .dims = head[3]};
  if (head[0] > FLAG_READONLY || handle->layout.dims > SHS_MAX_DIMS)
    return false;
  for (int dim = 0; dim < handle->layout.dims; dim++)
    handle->layout.shape[dim] = (int64_t)shs_get_varint(reader);
  handle->offset = shs_get_varint(reader);
  handle->reference_length = (size_t)(reader->end - reader->at);
  if (reader->failed || handle->reference_length > SHS_MAX_REFERENCE)
    return false;
  shs_get(reader, handle->reference, handle->reference_length);
  int64_t count;
  size_t bytes;
  return shs_layout_measure(&handle->layout, &count, &bytes) == 0;
}

int shs_handle_parse(const char *text, size_t length, struct shs_handle *handle) {
  if (!shs_handle_has_prefix(text, length))
    return shs_fail(EBADMSG, "not a handle: it does not start with '" SHS_HANDLE_PREFIX "'");
  text = shs_trim_spaces(text, &length);
  uint8_t body[MAX_CHECKED];
  size_t body_length = read_body(text + PREFIX_LENGTH, length - PREFIX_LENGTH, body);
  if (body_length == 0)
    return shs_fail(EBADMSG, "the handle is damaged or cut short: its checksum does not match");
  if (body[0] != VERSION)
    return shs_fail_version("the handle", body[0], VERSION);
  struct shs_reader reader = shs_reader_on(body + 1, body_length - 1);
  if (!read_fields(&reader, handle))
    return shs_fail(EBADMSG, "the handle is damaged: it describes no valid storage");
  return 0;
}
