#ifndef IMAGE_SAVE_H
#define IMAGE_SAVE_H

#include "reader.h"

void save_png(struct context *context, const char *path, const struct pixels *pixels);

#endif
