/* Reading and replacing regular files. */
#ifndef IMAGE_FILE_H
#define IMAGE_FILE_H

#include <stdbool.h>
#include <stdint.h>

#include "context.h"

struct file_contents {
  uint8_t *bytes;
  size_t size;
  bool whole;
};

/* Reads all of a file of up to `most` bytes, and only the first `start` bytes of a longer one. */
struct file_contents file_read(struct context *context, const char *path, size_t most,
                               size_t start);

/* After a failure or a crash, the path has its old contents or all of the new ones. */
void file_replace(struct context *context, const char *path, const void *bytes, size_t size);

#endif
