/* An immutable list of strings, packed into one storage of content SHS_STRINGS. */
#ifndef SHS_IPC_STRING_LIST_H
#define SHS_IPC_STRING_LIST_H

#include "core/base/buffer.h"
#include "core/storage.h"

/* A list in the making, in private memory. It starts as zeros. */
struct shs_strings_builder {
  struct shs_buffer text, ends;
};

int shs_strings_append(struct shs_strings_builder *builder, const char *bytes, size_t length);
/* A failure leaves the builder as it was. */
int shs_strings_create(struct shs_strings_builder *builder, const struct shs_placement *placement,
                       struct shs_storage *strings);
/* Repeatable. */
void shs_strings_builder_free(struct shs_strings_builder *builder);

int64_t shs_strings_count(const struct shs_storage *strings);
/* The string at `index`, from 0; NULL if there is none, or the list is damaged. */
const char *shs_strings_get(const struct shs_storage *strings, int64_t index, size_t *length);

#endif
