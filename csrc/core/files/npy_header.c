#include "core/files/npy_header.h"

#include <inttypes.h>

#include "core/base/error.h"
#include "core/files/transpose.h"

#define WORD_ROOM 48

/* NumPy's spellings of each type, beside its name. 'l' is absent: its size was the writer's. */
static const struct {
  const char *code, *letter;
} dtypes[SHS_TYPE_COUNT] = {
    [SHS_INT8] = {"i1", "b"},    [SHS_UINT8] = {"u1", "B"},   [SHS_INT16] = {"i2", "h"},
    [SHS_UINT16] = {"u2", "H"},  [SHS_INT32] = {"i4", "i"},   [SHS_UINT32] = {"u4", "I"},
    [SHS_INT64] = {"i8", "q"},   [SHS_UINT64] = {"u8", "Q"},  [SHS_FLOAT16] = {"f2", "e"},
    [SHS_FLOAT32] = {"f4", "f"}, [SHS_FLOAT64] = {"f8", "d"},
};

struct parser {
  const char *start, *at, *end;
};

static bool is_one_of(char c, const char *set) {
  return c != '\0' && strchr(set, c) != NULL;
}

static char peek(const struct parser *parser) {
  return (char)(parser->at < parser->end ? *parser->at : '\0');
}

static void skip_space(struct parser *parser) {
  while (is_one_of(peek(parser), " \t\r\n\f"))
    parser->at++;
}

static bool accept(struct parser *parser, const char *token) {
  skip_space(parser);
  size_t length = strlen(token);
  if ((size_t)(parser->end - parser->at) < length || memcmp(parser->at, token, length) != 0)
    return false;
  parser->at += length;
  return true;
}

static int expected(const struct parser *parser, const char *what) {
  return shs_fail(EBADMSG, "the header is damaged: expected %s at its byte %td", what,
                  parser->at - parser->start);
}

/* A quoted string, cut to fit and made safe to print. Nothing so altered is a known word. */
static int parse_string(struct parser *parser, char word[static WORD_ROOM], const char *what) {
  (void)(accept(parser, "u") || accept(parser, "b"));
  char quote = peek(parser);
  if (!is_one_of(quote, "'\""))
    return expected(parser, what);
  size_t length = 0;
  for (parser->at++; parser->at < parser->end && *parser->at != quote; parser->at++) {
    if (length < WORD_ROOM - 1)
      word[length++] = (char)(*parser->at >= ' ' && *parser->at <= '~' ? *parser->at : '.');
  }
  word[length] = '\0';
  return accept(parser, (char[]){quote, '\0'}) ? 0 : expected(parser, "a closing quote");
}

static const char *unsupported_kind(const char *code) {
  static const struct {
    const char *prefix, *kind;
  } kinds[] = {
      {"O", "Python objects, which are pickled"},
      {"object", "Python objects, which are pickled"},
      {"c", "complex numbers"},
      {"U", "Unicode strings"},
      {"S", "byte strings"},
      {"M", "datetime64 values"},
      {"m", "timedelta64 values"},
      {"V", "void (opaque) values, as bfloat16 is saved"},
      {"f12", "long double values"},
      {"f16", "long double values"},
  };
  for (size_t i = 0; i < sizeof kinds / sizeof kinds[0]; i++) {
    if (strncmp(code, kinds[i].prefix, strlen(kinds[i].prefix)) == 0)
      return kinds[i].kind;
  }
  return "an unknown type";
}

static int parse_descr(struct parser *parser, struct shs_stored_array *array) {
  if (accept(parser, "[") || accept(parser, "(") || accept(parser, "{"))
    return shs_fail(EOPNOTSUPP, "a structured dtype is not supported: save each field by itself");
  char descr[WORD_ROOM];
  int status = parse_string(parser, descr, "a dtype in quotes");
  if (status < 0)
    return status;

  const char *code = descr + is_one_of(descr[0], "<>|=");
  array->boolean = strcmp(code, "b1") == 0 || strcmp(code, "?") == 0 || strcmp(code, "bool") == 0;
  if (array->boolean)
    code = "u1";
  for (int type = 0; type < SHS_TYPE_COUNT; type++) {
    if (dtypes[type].code != NULL &&
        (strcmp(code, dtypes[type].code) == 0 || strcmp(code, dtypes[type].letter) == 0 ||
         strcmp(code, shs_types[type].name) == 0)) {
      array->layout.type = (uint8_t)type;
      array->big_endian = descr[0] == '>';
      return 0;
    }
  }
  return shs_fail(EOPNOTSUPP, "dtype '%s' is not supported: it holds %s", descr,
                  unsupported_kind(code));
}

static int parse_order(struct parser *parser, struct shs_stored_array *array) {
  array->column_major = accept(parser, "True") || accept(parser, "true");
  if (array->column_major || accept(parser, "False") || accept(parser, "false"))
    return 0;
  return expected(parser, "True or False for fortran_order");
}

static int parse_size(struct parser *parser, int64_t *size) {
  skip_space(parser);
  const char *first = parser->at;
  for (*size = 0; is_one_of(peek(parser), "0123456789"); parser->at++) {
    if (__builtin_mul_overflow(*size, 10, size) ||
        __builtin_add_overflow(*size, *parser->at - '0', size))
      return shs_fail(EBADMSG, "the header is damaged: a size in the shape is too large");
  }
  /* Python 2 would take a leading zero for octal. */
  if (parser->at == first || (*first == '0' && *size != 0))
    return expected(parser, "a size of 0 or more in the shape");
  parser->at += is_one_of(peek(parser), "Ll");
  return 0;
}

static int parse_shape(struct parser *parser, struct shs_stored_array *array) {
  struct shs_layout *layout = &array->layout;
  const char *closing = accept(parser, "(") ? ")" : accept(parser, "[") ? "]" : NULL;
  if (closing == NULL)
    return expected(parser, "a tuple for the shape");
  for (bool separated = true; !accept(parser, closing); separated = accept(parser, ",")) {
    int64_t size = 0;
    int status = separated ? parse_size(parser, &size) : expected(parser, "a comma in the shape");
    if (status < 0)
      return status;
    if (layout->dims == SHS_MAX_DIMS)
      return shs_fail(EOPNOTSUPP, "the shape has more than %d dimensions, which is the limit",
                      SHS_MAX_DIMS);
    layout->shape[layout->dims++] = size;
  }
  if (layout->dims == 0)
    layout->shape[layout->dims++] = 1;
  return 0;
}

static const struct {
  const char *key;
  int (*parse)(struct parser *, struct shs_stored_array *);
} entries[] = {{"descr", parse_descr}, {"fortran_order", parse_order}, {"shape", parse_shape}};
#define ENTRY_COUNT (sizeof entries / sizeof entries[0])

/* A key that is unknown or repeated might change the meaning of the data, so it is not skipped. */
static int parse_entry(struct parser *parser, bool seen[static ENTRY_COUNT],
                       struct shs_stored_array *array) {
  char key[WORD_ROOM];
  int status = parse_string(parser, key, "a key in quotes");
  if (status < 0)
    return status;
  for (size_t i = 0; i < ENTRY_COUNT; i++) {
    if (strcmp(key, entries[i].key) != 0)
      continue;
    if (seen[i])
      return shs_fail(EBADMSG, "the header is damaged: it has the key '%s' twice", key);
    seen[i] = true;
    return accept(parser, ":") ? entries[i].parse(parser, array) : expected(parser, "a colon");
  }
  return shs_fail(EBADMSG, "the header has an unknown key '%s'", key);
}

static int parse_dictionary(struct parser *parser, struct shs_stored_array *array) {
  bool seen[ENTRY_COUNT] = {false};
  if (!accept(parser, "{"))
    return expected(parser, "a dictionary");
  for (bool separated = true; !accept(parser, "}"); separated = accept(parser, ",")) {
    int status = separated ? parse_entry(parser, seen, array) : expected(parser, "a comma or '}'");
    if (status < 0)
      return status;
  }
  for (size_t i = 0; i < ENTRY_COUNT; i++) {
    if (!seen[i])
      return shs_fail(EBADMSG, "the header is damaged: it lacks the key '%s'", entries[i].key);
  }
  return 0;
}

static int parse_padding(struct parser *parser) {
  for (skip_space(parser); parser->at < parser->end; skip_space(parser)) {
    if (*parser->at != '\0')
      return expected(parser, "only padding after the dictionary");
    parser->at++;
  }
  /* A copy in text mode turns each newline into two bytes, which also shifts and damages the
   * data. */
  if (parser->end[-1] == '\r')
    return shs_fail(EBADMSG, "its line endings were changed, as by a copy in text mode");
  return 0;
}

int shs_npy_parse_header(const char *text, size_t length, struct shs_stored_array *array) {
  struct parser parser = {text, text, text + length};
  *array = (struct shs_stored_array){.layout.content = SHS_ARRAY};
  int status = parse_dictionary(&parser, array);
  if (status == 0)
    status = parse_padding(&parser);
  if (status < 0)
    return status;

  int64_t count;
  size_t bytes;
  if (shs_layout_measure(&array->layout, &count, &bytes) < 0)
    return shs_fail(EBADMSG, "the header's shape is impossible: %s", shs_error_message());
  return 0;
}

size_t shs_npy_format_header(const struct shs_layout *layout,
                             char text[static SHS_NPY_DICTIONARY_ROOM]) {
  const size_t room = SHS_NPY_DICTIONARY_ROOM;
  size_t length =
      (size_t)snprintf(text, room, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                       shs_types[layout->type].size == 1 ? '|' : '<', dtypes[layout->type].code);
  for (int dim = 0; dim < layout->dims; dim++)
    length += (size_t)snprintf(text + length, room - length, "%s%" PRId64, dim > 0 ? ", " : "",
                               layout->shape[dim]);
  return length +
         (size_t)snprintf(text + length, room - length, layout->dims == 1 ? ",), }" : "), }");
}
