/* What shs_name_kind has on every system. The rest is in the folder for each. */
#ifndef SHS_CORE_NAME_KIND_H
#define SHS_CORE_NAME_KIND_H

#include "core/name.h"

/* The first byte of a reference. */
enum shs_name_maker { SHS_MADE_BY_SHSTORE, SHS_MADE_BY_PYTORCH, SHS_MADE_ON_WINDOWS };

/* Text in a reference. Reading fails the reader if it has a zero byte or does not fit. */
void shs_name_put_text(struct shs_writer *reference, const char *text);
void shs_name_get_text(struct shs_reader *reference, char *text, size_t room);

/* Each system has this: shs_name_open for a checked name, with no waiting. */
int shs_name_open_now(const char *name, struct shs_memory **memory, struct shs_view *view);

#endif
