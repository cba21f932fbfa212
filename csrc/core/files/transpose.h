/* Turning column-major elements into row-major ones. */
#ifndef SHS_CORE_FILES_TRANSPOSE_H
#define SHS_CORE_FILES_TRANSPOSE_H

#include "core/types.h"

/* False when the two orders are the same, as they are for a single row or column. */
bool shs_order_matters(const struct shs_layout *layout);
/* The layout is a valid one whose order matters. The two arrays must not overlap. */
void shs_transpose(void *to, const void *from, const struct shs_layout *layout);

#endif
