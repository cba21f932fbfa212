/* A draft is a file that takes the place of a path all at once, when it is complete. Where the file
 * system allows it has no name until then, so a process that is killed leaves nothing behind. */
#ifndef SHS_OS_DRAFT_H
#define SHS_OS_DRAFT_H

#include <stdbool.h>

struct shs_draft {
  int fd, directory;
  bool replaces;
  char name[256];
  char temporary[40]; /* empty while it has no name */
};

/* Follows symbolic links, and keeps the permissions of the file that is there. -ESPIPE says that
 * the path is a pipe, a device or an open descriptor, which must be written in place. */
int shs_os_draft_begin(const char *path, struct shs_draft *draft);
/* Each ends the draft. Publishing that fails leaves the path as it was. */
int shs_os_draft_publish(struct shs_draft *draft);
void shs_os_draft_discard(struct shs_draft *draft);

#endif
