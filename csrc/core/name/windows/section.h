/* Named memory on Windows, in PyTorch's form: a section with the name, and an event called
 * NAME_event. docs/formats/names.md has the details.
 *
 * The system removes a name when no process has a handle for it, so no manager is needed. Each
 * holder also adds one to the count at byte 0. Whoever takes that to zero sets the event, which is
 * when PyTorch's processes close their handles. A count of zero never rises: the segment is then
 * either not finished or finished with.
 *
 * One name cannot keep another. So a segment that stores messages has a companion: a block of its
 * maker's heap, which every holder opens too. Large messages go on that heap, tied to that block.
 */
#ifndef SHS_CORE_NAME_WINDOWS_SECTION_H
#define SHS_CORE_NAME_WINDOWS_SECTION_H

#include "core/memory/escrow.h"
#include "core/name/kind.h"
#include "core/name/segment.h"
#include "core/name/windows/keeper.h"
#include "os/handle.h"

/* One process's hold on a segment. Only the fields outside the mapping can be trusted. */
struct shs_section {
  struct shs_escrow escrow; /* first; keeps the hold for messages */
  struct shs_kept kept;
  struct shs_os_handle handle, event;
  struct shs_segment_header *header;
  struct shs_memory *companion;
  size_t mapped; /* whole pages */
  uint64_t id;   /* 0 if PyTorch made it */
  uint64_t bytes;
  bool is_counted;
  int64_t kept_until; /* once it is kept only for increfs */
  char name[SHS_MAX_NAME + 1];
};

/* Makes a segment, fills it, and holds it. */
int shs_section_create(const struct shs_placement *placement, const struct shs_layout *layout,
                       size_t bytes, struct shs_section **section);
/* Maps a segment, whoever made it, but does not hold it yet. -ENOENT if it has no holder. */
int shs_section_open(const char *name, struct shs_section **section);
/* Checks that shstore made it, and fills in `id` and `bytes`. */
int shs_section_recognise(struct shs_section *section);
/* Adds this process to the count. */
int shs_section_hold(struct shs_section *section);
/* Adds 1 or -1 to its increfs. */
int shs_section_count(struct shs_section *section, int change);
/* Ends the hold but keeps the mapping. True if the name has gone with it. */
bool shs_section_leave(struct shs_section *section);
/* Ends the hold and the mapping, and frees `section`. NULL is allowed. */
void shs_section_close(struct shs_section *section);

static inline struct shs_segment_trailer *shs_section_trailer(const struct shs_section *section) {
  return (void *)((char *)section->header + shs_segment_trailer_offset(section->bytes));
}

#endif
