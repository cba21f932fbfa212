#include "cli/json.h"

#include <inttypes.h>
#include <stdio.h>

#include "cli/text.h"

static int depth;
static bool needs_comma;

static void begin_value(const char *key) {
  if (needs_comma)
    (void)fputs(", ", stdout);
  if (key != NULL)
    (void)printf("\"%s\": ", key);
  needs_comma = true;
}

void json_open(const char *key, char bracket) {
  begin_value(key);
  (void)putchar(bracket);
  needs_comma = false;
  depth++;
}

void json_close(char bracket) {
  (void)printf("%c%s", bracket, --depth == 0 ? "\n" : "");
  needs_comma = true;
}

void json_text(const char *key, const char *text) {
  begin_value(key);

  (void)putchar('"');
  while (*text != '\0') {
    uint32_t code;
    size_t length = read_character(text, &code);
    if (length == 0 || is_control(code))
      (void)printf("\\u%04" PRIx32, length == 0 ? 0xfffd : code);
    else
      (void)printf("%s%.*s", code == '"' || code == '\\' ? "\\" : "", (int)length, text);
    text += length == 0 ? 1 : length;
  }
  (void)putchar('"');
}

void json_number(const char *key, uint64_t number) {
  begin_value(key);
  (void)printf("%" PRIu64, number);
}

void json_boolean(const char *key, bool value) {
  begin_value(key);
  (void)fputs(value ? "true" : "false", stdout);
}
