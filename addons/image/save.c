#include "save.h"

#include <errno.h>
#include <png.h>

#include "file.h"

void save_png(struct context *context, const char *path, const struct pixels *pixels) {
  static const png_uint_32 FORMATS[] = {
      [1] = PNG_FORMAT_GRAY, [3] = PNG_FORMAT_RGB, [4] = PNG_FORMAT_RGBA};
  png_image image = {.version = PNG_IMAGE_VERSION,
                     .width = (png_uint_32)pixels->width,
                     .height = (png_uint_32)pixels->height,
                     .format = FORMATS[pixels->channels]};
  /* libpng reckons sizes in 32 bits, and refuses longer sides than these when it writes. */
  if (image.width > PNG_USER_WIDTH_MAX || image.height > PNG_USER_HEIGHT_MAX ||
      (double)pixels->width * pixels->height * pixels->channels > INT32_MAX)
    context_fail(context, EFBIG, "%dx%d is too large to save", pixels->width, pixels->height);
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  void *bytes = context_allocate(context, 1, size);
  if (!png_image_write_to_memory(&image, bytes, &size, 0, pixels->data, 0, NULL))
    context_fail(context, ENOMEM, "libpng failed (%s)", image.message);
  file_replace(context, path, bytes, size);
}
