/* Failures. Throughout the os layer a function that can fail returns a negative errno and sets no
 * message, and retries after a signal unless it says otherwise. */
#ifndef SHS_OS_ERROR_H
#define SHS_OS_ERROR_H

#include <errno.h>
#include <stddef.h>

#include "os/platform.h"

/* "ENOENT" for -ENOENT; NULL if the code has no name. */
const char *shs_os_error_name(int status);
/* Says what went wrong, and names the system's limits that may be the cause. */
void shs_os_describe_error(int status, char *text, size_t room);

#endif
