/* Memory that any process of the user finds by name. shs_name_kind makes it.
 *
 * A name is 1 to 255 bytes with no slash; one leading slash is ignored. A bad one gives -EINVAL or
 * -ENAMETOOLONG. Creating gives -EEXIST for a name in use and -ENOSPC when there is no room. */
#ifndef SHS_CORE_NAME_H
#define SHS_CORE_NAME_H

#include "core/memory.h"

#define SHS_MAX_NAME 255

/* Checks a name, and moves it past its leading slash. */
int shs_name_check(const char **name);

/* Gives a counted reference to the memory, and the view that was given the name. With a deadline
 * of 0 an absent name gives -ENOENT; with any other it is awaited, until -ETIMEDOUT or -EINTR. */
int shs_name_open(const char *name, int64_t deadline, struct shs_memory **memory,
                  struct shs_view *view);
/* Removes a name whoever holds it. Refuses an object that another program made. */
int shs_name_unlink(const char *name);

/* Both take memory whose method is SHS_NAME. The name has no leading slash. */
const char *shs_name_of(const struct shs_memory *memory);
bool shs_name_persists(const struct shs_memory *memory);

/* Only for a memory that is being released, whose bytes stay usable until then. If nothing else
 * holds the name, this removes it, so that nobody can come later, and returns true. */
bool shs_name_is_last(const struct shs_memory *memory);

/* Copies a message that is too large for a named `queue` into memory that the queue can keep. NULL
 * stands for one that this process is about to make. */
int shs_name_spill(const struct shs_memory *queue, const void *message, size_t length,
                   struct shs_memory **spill);
/* A named `queue` keeps the names that are held for SHS_KEEPER_QUEUE for as long as it has its own
 * name. This drops the holds that were made with `tag`. */
void shs_name_drop_queued(const struct shs_memory *queue, uint32_t tag);

#endif
