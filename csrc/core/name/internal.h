/* What the parts of shs_name_kind share. A memory of that kind owns a shs_tenure. */
#ifndef SHS_CORE_NAME_INTERNAL_H
#define SHS_CORE_NAME_INTERNAL_H

#include "core/name/tenure.h"

/* The first byte of a reference. */
enum shs_name_maker { SHS_MADE_BY_SHSTORE, SHS_MADE_BY_PYTORCH };

static inline struct shs_tenure *shs_name_tenure(const struct shs_memory *memory) {
  return memory->state.pointer;
}

/* Makes the segment and gives it its name. */
int shs_name_create(const struct shs_placement *placement, const struct shs_layout *layout,
                    size_t bytes, struct shs_tenure *tenure);

/* The memory that this process has for a segment, counted; or NULL. */
struct shs_memory *shs_name_find(uint64_t id, uint64_t inode);
/* That memory, or else a new one. Closes the file. */
int shs_name_attach(struct shs_segment_file *file, struct shs_memory **memory);

/* Adds 1 or -1 to a shared count of increfs, within its bounds. */
int shs_name_count(_Atomic uint32_t *count, int change);

/* Text in a reference. Reading fails the reader if it has a zero byte or does not fit. */
void shs_name_put_text(struct shs_writer *reference, const char *text);
void shs_name_get_text(struct shs_reader *reference, char *text, size_t room);

int shs_name_refer(struct shs_memory *memory, const struct shs_custody *custody,
                   struct shs_writer *reference);
int shs_name_resolve(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                     struct shs_memory **memory);
int shs_name_peek(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                  struct shs_memory **memory);
void shs_name_discard(struct shs_reader *reader);
void shs_name_transfer(struct shs_reader *reader, const struct shs_custody *custody);

#endif
