#include "core/base/error.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[SHS_ERROR_ROOM];

static void set_message(const char *format, va_list arguments) {
  char text[SHS_ERROR_ROOM];
  if (vsnprintf(text, sizeof text, format, arguments) >= SHS_ERROR_ROOM)
    memcpy(text + SHS_ERROR_ROOM - 4, "...", 4);
  memcpy(message, text, strlen(text) + 1);
}

void shs_error_set(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  set_message(format, arguments);
  va_end(arguments);
}

void shs_error_set_system(int status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  set_message(format, arguments);
  va_end(arguments);
  char cause[192];
  shs_os_describe_error(status, cause, sizeof cause);
  /* The message, which may have a long path in it, is cut short to leave room for the cause. */
  shs_error_set("%.800s: %s", message, cause);
}

void shs_error_set_version(const char *what, uint64_t found, uint64_t known) {
  shs_error_set("%s has format version %" PRIu64 ", and this shstore reads version %" PRIu64, what,
                found, known);
}

const char *shs_error_message(void) {
  return message;
}

void shs_error_save(struct shs_saved_error *saved) {
  memcpy(saved->message, message, strlen(message) + 1);
}

void shs_error_restore(const struct shs_saved_error *saved) {
  memcpy(message, saved->message, strlen(saved->message) + 1);
}

const char *shs_error_name(int status) {
  const char *name = shs_os_error_name(status);
  return name != NULL ? name : "EIO";
}
