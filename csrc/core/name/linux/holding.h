/* Holding names, and removing those that nothing holds.
 *
 * A holder maps the segment from a descriptor with a shared lock, so the kernel knows of it for
 * exactly as long as the mapping lasts in any process. The rules that make this safe:
 *  - A name is removed only under a lock, after checking that it still leads to the locked file.
 *  - Whoever takes a shared lock then checks that the file has not lost its name.
 *  - Whoever gives one up then tries for the exclusive lock, and with it decides the name's fate.
 * So of several that leave at once, the last removes the name. Nothing here takes the process lock.
 * Names are checked ones, with no slash. */
#ifndef SHS_CORE_NAME_LINUX_HOLDING_H
#define SHS_CORE_NAME_LINUX_HOLDING_H

#include "core/name.h"
#include "core/name/linux/census.h"
#include "core/name/linux/tickets.h"
#include "core/name/segment.h"
#include "os/linux/shm.h"

/* A segment of this user and this version, open and, between calls, not locked. `header` is
 * a copy. */
struct shs_segment_file {
  const char *name;
  int fd;
  bool locked;
  struct shs_file_info info;
  struct shs_segment_header header;
};

/* A held segment. Only the fields outside the mapping can be trusted. */
struct shs_held_segment {
  struct shs_segment_header *header;
  uint64_t id, inode, bytes;
  char name[SHS_MAX_NAME + 1];
  bool was_last;
};

/* From the strongest reason to keep a name to none. */
enum shs_name_state {
  SHS_NAME_HELD,
  SHS_NAME_PERSISTENT,
  SHS_NAME_IN_MESSAGE,
  SHS_NAME_IN_GRACE,
  SHS_NAME_DEAD,
};

/* Gives the errors of shs_segment_recognise, -ENOENT, or -EACCES for another user's. */
int shs_segment_open(const char *name, struct shs_segment_file *file);
void shs_segment_close(struct shs_segment_file *file);
int shs_segment_read_trailer(const struct shs_segment_file *file,
                             struct shs_segment_trailer *trailer);

/* Returns the state, and changes nothing. */
int shs_segment_state(struct shs_segment_file *file, struct shs_census *census);
/* Returns the state, and removes the name if it is dead. With a census, it also restarts the grace
 * period of a name that is held. */
int shs_segment_collect(struct shs_segment_file *file, struct shs_census *census);
/* The same, but does not mistake another process that is removing the name for a holder. */
int shs_segment_collect_after_waiting(struct shs_segment_file *file);
/* Removes the name whatever its state. */
int shs_segment_remove(struct shs_segment_file *file);
/* Visits each segment that shs_segment_open accepts, until a visit gives a negative status. */
int shs_segment_each(int (*visit)(struct shs_segment_file *, struct shs_census *, void *context),
                     void *context);

/* Locks and maps an open segment, and closes it. A dead name is removed, and gives -ENOENT. */
int shs_segment_hold(struct shs_segment_file *file, struct shs_held_segment *segment);
/* Releases the lock but keeps the mapping. True if nothing else kept the name, which is then
 * gone. */
bool shs_segment_unlock(struct shs_held_segment *segment);
/* Unmaps, and removes the name if that leaves it dead. */
void shs_segment_release(struct shs_held_segment *segment);
/* Drops a ticket with no lock, since a stopped process has that. If this leaves the name dead, that
 * process or the manager removes it. */
void shs_segment_drop_ticket(const struct shs_segment_file *file, struct shs_ticket_id ticket);
/* Starts the grace period afresh, with this process's length for it. */
void shs_segment_renew_grace(const struct shs_held_segment *segment);

static inline struct shs_segment_trailer *
shs_segment_trailer_of(const struct shs_held_segment *segment) {
  return (void *)((char *)segment->header + shs_segment_trailer_offset(segment->bytes));
}

/* Drops the tickets that a queue keeps on any name, under `tag` or, if that is NULL, all. */
void shs_segment_drop_queued(uint64_t queue, const uint32_t *tag);

#endif
