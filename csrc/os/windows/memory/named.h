/* Sections and events that have names, in the namespace of the logon session. A name is UTF-8, and
 * lasts as long as any process has a handle for it, whatever views there are. */
#ifndef SHS_OS_WINDOWS_MEMORY_NAMED_H
#define SHS_OS_WINDOWS_MEMORY_NAMED_H

#include "os/handle.h"

/* Memory from the paging file, for this user alone. Unless it `is_committed`, pages must be before
 * they are touched. -EEXIST if any object has the name. */
int shs_win32_section_create(const char *name, uint64_t bytes, bool is_committed,
                             struct shs_os_handle *section);
/* -ENOENT, -EACCES if it is another user's, or -EINVAL if the name is another kind of object's. */
int shs_win32_section_open(const char *name, struct shs_os_handle *section);

/* An auto-reset event. Creating opens it if it exists, and then gives 1. */
int shs_win32_event_create(const char *name, struct shs_os_handle *event);
int shs_win32_event_open(const char *name, struct shs_os_handle *event);
void shs_win32_event_set(struct shs_os_handle event);
void shs_win32_event_reset(struct shs_os_handle event);

#endif
