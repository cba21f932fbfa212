/* Storages published between two processes through shstore.h, as bench/cases/topic.lua does it in
 * Lua. Each is new, and starts with a number. */
#include <stdlib.h>

#include "shstore.h"

#define EXPORTED __attribute__((visibility("default")))

static shstore_topic *outgoing, *incoming;
static int64_t count;

static void check(int status) {
  if (status < 0)
    abort();
}

static void publish(double number) {
  shstore_storage *storage;
  check(shstore_storage_new(SHSTORE_FLOAT64, 1, &count, &(shstore_options){.uninitialized = true},
                            &storage));
  *(double *)shstore_storage_data(storage) = number;
  check(shstore_topic_publish_storage(outgoing, storage, NULL));
  shstore_storage_release(storage);
}

static double receive(void) {
  shstore_message *message;
  check(shstore_topic_receive(incoming, SHSTORE_FOREVER, &message));
  double number = *(const double *)shstore_storage_data(shstore_message_storage(message, 0));
  shstore_message_release(message);
  return number;
}

EXPORTED void relay_open(const char *outgoing_handle, const char *incoming_handle, int64_t bytes) {
  check(shstore_topic_open(outgoing_handle, 0, &outgoing));
  check(shstore_topic_open(incoming_handle, 0, &incoming));
  count = bytes / (int64_t)sizeof(double);
}

EXPORTED void relay_close(void) {
  shstore_topic_release(outgoing);
  shstore_topic_release(incoming);
}

/* Until it has echoed a 0. */
EXPORTED void relay_echo(void) {
  double number;
  do {
    number = receive();
    publish(number);
  } while (number != 0);
}

EXPORTED void relay_round_trips(double first, double last) {
  for (int64_t number = (int64_t)first; number <= (int64_t)last; number++) {
    publish((double)number);
    check(receive() == (double)number ? 0 : -1);
  }
}
