/* Moving elements into and between storages, on the host or a device. */
#ifndef SHS_CORE_STORAGE_COPY_H
#define SHS_CORE_STORAGE_COPY_H

#include "core/convert.h"
#include "core/storage.h"

/* Private host memory, not zeroed. */
extern const struct shs_placement shs_scratch;

/* `element` has the storage's type. */
int shs_storage_fill(struct shs_storage *storage, const void *element);
/* -ERANGE if an integer type cannot hold the value. */
int shs_storage_fill_number(struct shs_storage *storage, double value);
/* The counts must be equal. The types may differ, and the two may overlap. `scaling` may be NULL,
 * and must be NULL if either is on a device. */
int shs_storage_copy(struct shs_storage *to, const struct shs_storage *from,
                     const struct shs_scaling *scaling);
/* Row k of `to` becomes row rows[k] of `from`, whose first row is number `origin`. Host only. */
int shs_storage_gather(struct shs_storage *to, const struct shs_storage *from,
                       const struct shs_storage *rows, int origin,
                       const struct shs_scaling *scaling);

/* Where to make memory that is to be like this one: the same method and device. */
struct shs_placement shs_placement_like(const struct shs_memory *memory);
int shs_storage_clone(const struct shs_storage *storage, const struct shs_placement *placement,
                      struct shs_storage *clone);
/* Gives the storage new memory, with the common prefix and then zeros. Views keep the old. */
int shs_storage_resize(struct shs_storage *storage, const struct shs_layout *layout);

#endif
