#include "core/storage/describe.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "core/base/error.h"
#include "core/memory/kinds.h"
#include "core/types/scalar.h"

#define SHOWN_VALUES 6
#define SHOWN_DIGITS 6

SHS_PRINTF(2, 3) static void append(char *text, const char *format, ...) {
  size_t length = strlen(text);
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text + length, SHS_DESCRIPTION_BYTES - length, format, arguments);
  va_end(arguments);
}

static void append_place(char *text, const struct shs_storage *storage) {
  const struct shs_memory *memory = storage->memory;
  if (shs_storage_on_device(storage))
    append(text, "cuda:%d", memory->device);
  else if (shs_memory_is_shared(memory))
    append(text, "%s", shs_method_name(memory->kind->method));
  else
    append(text, "%s", memory->kind->method == SHS_WRAPPED ? "wrapped" : "private");
  if (storage->readonly)
    append(text, ", read-only");
}

static void append_values(char *text, const struct shs_storage *storage) {
  size_t size = shs_storage_element_size(storage);
  size_t shown = storage->count < SHOWN_VALUES ? (size_t)storage->count : SHOWN_VALUES;
  char elements[SHOWN_VALUES * sizeof(uint64_t)];
  if (shs_storage_get_bytes(storage, 0, elements, shown * size) < 0) {
    append(text, "unreadable");
    return;
  }
  for (size_t i = 0; i < shown; i++) {
    char value[32];
    shs_scalar_format(shs_scalar_load(elements + i * size, storage->layout.type), SHOWN_DIGITS,
                      value, sizeof value);
    append(text, "%s%s", i > 0 ? ", " : "", value);
  }
  if (storage->count > SHOWN_VALUES)
    append(text, ", ...");
}

void shs_storage_describe(const struct shs_storage *storage, char text[SHS_DESCRIPTION_BYTES]) {
  text[0] = '\0';
  append(text, "shstore %s[", shs_types[storage->layout.type].name);
  for (int dim = 0; dim < storage->layout.dims; dim++)
    append(text, "%s%" PRId64, dim > 0 ? "x" : "", storage->layout.shape[dim]);
  append(text, "] (");
  append_place(text, storage);
  append(text, ") {");
  append_values(text, storage);
  append(text, "}");
}
