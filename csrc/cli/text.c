#include "cli/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "os/system.h"

#define LINE_ROOM 1280
#define MOST_COLUMNS 8

struct phrase readable_size(uint64_t bytes) {
  static const char units[] = "KMGTPE";
  struct phrase phrase;
  double amount = (double)bytes / 1024;
  int unit = 0;
  for (; amount >= 1023.95; unit++)
    amount /= 1024;
  if (bytes < 1024)
    (void)snprintf(phrase.text, sizeof phrase.text, "%" PRIu64 " B", bytes);
  else
    (void)snprintf(phrase.text, sizeof phrase.text, "%.1f %ciB", amount, units[unit]);
  return phrase;
}

struct phrase counted(uint64_t count, const char *noun) {
  struct phrase phrase;
  (void)snprintf(phrase.text, sizeof phrase.text, "%" PRIu64 " %s%s", count, noun,
                 count == 1 ? "" : "s");
  return phrase;
}

size_t read_character(const char *text, uint32_t *code) {
  static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  const unsigned char *bytes = (const unsigned char *)text;
  *code = bytes[0];
  if (*code < 0x80)
    return 1;
  if (*code < 0xc0 || *code >= 0xf8)
    return 0;
  size_t length = 2 + (*code >= 0xe0) + (*code >= 0xf0);
  *code &= 0x7fU >> length;
  for (size_t i = 1; i < length; i++) {
    if ((bytes[i] & 0xc0) != 0x80)
      return 0;
    *code = *code << 6 | (bytes[i] & 0x3f);
  }
  bool is_surrogate = *code >= 0xd800 && *code < 0xe000;
  return *code < smallest[length] || *code > 0x10ffff || is_surrogate ? 0 : length;
}

bool is_control(uint32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

static void *checked(void *memory) {
  if (memory != NULL)
    return memory;
  (void)fputs("shstore: out of memory\n", stderr);
  exit(STATUS_FAILED);
}

void *grown(void *array, size_t count, size_t size) {
  bool is_full = (count & (count - 1)) == 0;
  return is_full ? checked(shs_os_realloc(array, (count == 0 ? 1 : count * 2) * size)) : array;
}

/* The escapes are those of the shell's $'...', so a name can be pasted back. */
static char *format_escaped(const char *format, va_list arguments) {
  char raw[LINE_ROOM];
  (void)vsnprintf(raw, sizeof raw, format, arguments);
  char *text = checked(shs_os_alloc(strlen(raw) * 4 + 1)), *end = text;
  for (const char *at = raw; *at != '\0';) {
    uint32_t code;
    size_t length = read_character(at, &code);
    if (length == 0 || is_control(code)) {
      end += snprintf(end, 5, "\\x%02x", (unsigned char)*at++);
      continue;
    }
    if (code == '\\')
      *end++ = '\\';
    for (; length > 0; length--)
      *end++ = *at++;
  }
  *end = '\0';
  return text;
}

void complain(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = format_escaped(format, arguments);
  va_end(arguments);
  (void)fprintf(stderr, "shstore: %s\n", text);
  shs_os_free(text);
}

void table_add(struct table *table, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  table->cells = grown(table->cells, table->count, sizeof *table->cells);
  table->cells[table->count++] = format_escaped(format, arguments);
  va_end(arguments);
}

void table_add_row(struct table *table, const char *const cells[]) {
  for (size_t i = 0; table->alignment[i] != '\0'; i++)
    table_add(table, "%s", cells[i]);
}

static int width_of(const char *cell) {
  int width = 0;
  for (; *cell != '\0'; cell++)
    width += (*cell & 0xc0) != 0x80;
  return width;
}

void table_print(struct table *table) {
  size_t columns = strlen(table->alignment);
  int widths[MOST_COLUMNS] = {0};
  for (size_t i = 0; i < table->count; i++)
    if (width_of(table->cells[i]) > widths[i % columns])
      widths[i % columns] = width_of(table->cells[i]);
  for (size_t i = 0; i < table->count; i++) {
    size_t column = i % columns;
    bool is_last = column == columns - 1, is_right = table->alignment[column] == 'r';
    int padding = widths[column] - width_of(table->cells[i]);
    (void)printf("%*s%s%*s%s", is_right ? padding : 0, "", table->cells[i],
                 is_right || is_last ? 0 : padding, "", is_last ? "\n" : "  ");
    shs_os_free(table->cells[i]);
  }
  shs_os_free(table->cells);
  *table = (struct table){.alignment = table->alignment};
}
