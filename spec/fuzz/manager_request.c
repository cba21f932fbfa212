/* A request to the manager. No name that it accepts may lead out of the shared-memory directory. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "core/name/linux/manager.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct shs_manager_request request = {0};
  memcpy(&request, data, size < sizeof request ? size : sizeof request);
  const char *name = shs_manager_request_name(&request);
  if (name != NULL && (*name == '\0' || strchr(name, '/') != NULL || strcmp(name, "..") == 0 ||
                       name + strlen(name) >= request.name + sizeof request.name))
    abort();
  return 0;
}
