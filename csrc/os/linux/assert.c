#include "os/assert.h"

#if SHSTORE_ASSERTIONS
#include <stdio.h>
#include <stdlib.h>

void shs_os_assertion_failed(const char *condition, const char *file, int line) {
  (void)fprintf(stderr, "shstore: %s:%d: assertion failed: %s\n", file, line, condition);
  abort();
}
#endif
