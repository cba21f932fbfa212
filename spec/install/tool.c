/* A program with no Lua, which needs the manager to be found. */
#include <stdio.h>

#include <shstore.h>

int main(void) {
  const int64_t count = 1000;
  const shstore_options options = {.method = SHSTORE_NAME};
  shstore_storage *storage;
  if (shstore_storage_new(SHSTORE_FLOAT32, 1, &count, &options, &storage) < 0) {
    fprintf(stderr, "%s\n", shstore_error_message());
    return 1;
  }
  printf("%s %zu\n", shstore_version(), shstore_storage_nbytes(storage));
  shstore_storage_release(storage);
  return 0;
}
