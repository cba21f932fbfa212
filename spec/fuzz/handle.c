/* The parsing of handles, and of the references to files in them. Nothing is opened. */
#include <stdlib.h>

#include "core/map/route.h"
#include "core/sharing/handle.h"

static void require(bool condition) {
  if (!condition)
    abort();
}

static void read_route(const uint8_t *bytes, size_t length) {
  struct shs_route route, again;
  struct shs_reader reader = shs_reader_on(bytes, length);
  if (!shs_route_read(&reader, &route))
    return;
  require(route.extent.offset + route.extent.bytes <= INT64_MAX);
  uint8_t written[SHS_MAX_REFERENCE];
  struct shs_writer writer = shs_writer_on(written, sizeof written);
  shs_route_write(&route, &writer);
  reader = shs_reader_on(written, (size_t)(writer.at - written));
  require(!writer.failed && shs_route_read(&reader, &again) && reader.at == reader.end);
  require(again.handle.opaque == route.handle.opaque && again.passed == route.passed);
  require(again.extent.bytes == route.extent.bytes && strcmp(again.path, route.path) == 0);
}

static void read_handle(const char *text, size_t length) {
  struct shs_handle handle, again;
  char written[SHS_MAX_HANDLE];
  if (shs_handle_parse(text, length, &handle) < 0)
    return;
  require(shs_handle_parse(written, shs_handle_format(&handle, written), &again) == 0);
  require(again.offset == handle.offset && again.reference_length == handle.reference_length);
  if (handle.reference_length > 0)
    read_route(handle.reference + 1, handle.reference_length - 1);
}

/* Mutation would hardly ever get past the checksum, so the input is also given a right one. */
static void read_body(const uint8_t *bytes, size_t length) {
  char text[SHS_MAX_HANDLE];
  if (length <= SHS_MAX_HANDLE_BODY)
    read_handle(text, shs_handle_spell(bytes, length, text));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
  read_handle((const char *)bytes, length);
  read_body(bytes, length);
  read_route(bytes, length);
  return 0;
}
