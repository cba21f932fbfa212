/* Replacing a file atomically: a new one takes the place of a path all at once, when it is
 * complete. Where the system allows, a process that is killed before that leaves nothing behind. */
#ifndef SHS_OS_REPLACEMENT_H
#define SHS_OS_REPLACEMENT_H

#include "os/handle.h"

struct shs_os_replacement {
  struct shs_os_handle file; /* to write to */
  uint64_t opaque[40];
};

/* Follows symbolic links, and keeps the permissions of the file that is there. -ESPIPE says that
 * the path is a pipe, a device or an open descriptor, which must be written in place. */
int shs_os_replacement_begin(const char *path, struct shs_os_replacement *replacement);
/* Each ends it. A commit that fails leaves the path as it was. */
int shs_os_replacement_commit(struct shs_os_replacement *replacement);
void shs_os_replacement_abort(struct shs_os_replacement *replacement);

#endif
