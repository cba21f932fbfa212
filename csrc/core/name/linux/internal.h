/* What the parts of shs_name_kind share. The state of such a memory is a shs_held_segment. */
#ifndef SHS_CORE_NAME_LINUX_INTERNAL_H
#define SHS_CORE_NAME_LINUX_INTERNAL_H

#include "core/name/kind.h"
#include "core/name/linux/holding.h"

static inline struct shs_held_segment *shs_name_segment(const struct shs_memory *memory) {
  return memory->state.pointer;
}

/* create.c: makes a segment, gives it its name, and holds it. */
int shs_segment_create(const struct shs_placement *placement, const struct shs_layout *layout,
                       size_t bytes, struct shs_held_segment *segment);

/* memories.c */

/* A counted reference to the memory that this process has for a segment, or NULL. */
struct shs_memory *shs_name_find(uint64_t id, uint64_t inode);
/* That memory, or else a new one. Closes the file. */
int shs_name_attach(struct shs_segment_file *file, struct shs_memory **memory);
/* Operations of shs_name_kind. */
int shs_name_create(const struct shs_placement *placement, const struct shs_layout *layout,
                    size_t bytes, struct shs_memory **memory);
void shs_name_destroy(struct shs_memory *memory);
int shs_name_count(struct shs_memory *memory, int change);

/* reference.c: its other operations. */

int shs_name_refer(struct shs_memory *memory, const struct shs_custody *custody,
                   struct shs_writer *reference);
int shs_name_resolve(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                     struct shs_memory **memory);
int shs_name_peek(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                  struct shs_memory **memory);
void shs_name_discard(struct shs_reader *reader);
void shs_name_transfer(struct shs_reader *reader, const struct shs_custody *custody);

/* pytorch.c: shs_name_kind has the same method as PyTorch's segments, and so gets their references.
 */

int shs_pytorch_resolve(struct shs_reader *reference, bool use_hold, struct shs_memory **memory);
const char *shs_pytorch_name_of(const struct shs_memory *memory);

#endif
