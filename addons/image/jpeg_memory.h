/* libjpeg frees its memory after each image. This gives it the context's instead. */
#ifndef IMAGE_JPEG_MEMORY_H
#define IMAGE_JPEG_MEMORY_H

#include <stdio.h> /* for jpeglib.h */

#include <jpeglib.h>

/* From now on, all that `decoder` allocates comes from the context in its `client_data`. */
void use_context_memory(struct jpeg_decompress_struct *decoder);

#endif
