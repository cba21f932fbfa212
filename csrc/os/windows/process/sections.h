/* The shared memory that this user's processes have open, for the shstore program. */
#ifndef SHS_OS_WINDOWS_PROCESS_SECTIONS_H
#define SHS_OS_WINDOWS_PROCESS_SECTIONS_H

#include <stddef.h>

#include "os/handle.h"

/* One process's handle for a section with a name in this session. */
struct shs_os_section {
  int32_t pid, number;
  const char *name;
  struct shs_os_handle copy; /* this process's own, for reading, during the visit */
};

/* Visits the other processes in turn, until a visit gives a negative status. */
int shs_os_each_section(int (*visit)(const struct shs_os_section *, void *context), void *context);
/* False unless the whole range is there and committed. */
bool shs_os_section_read(const struct shs_os_section *section, uint64_t offset, void *to,
                         size_t bytes);

/* How many more bytes the system can commit. */
uint64_t shs_os_commit_room(void);

#endif
