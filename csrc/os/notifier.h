/* A notifier is a descriptor that is readable from when it is set until it is cleared. */
#ifndef SHS_OS_NOTIFIER_H
#define SHS_OS_NOTIFIER_H

#include <stdbool.h>

int shs_os_notifier_open(void);
void shs_os_notifier_set(int notifier);
/* Returns whether it was set. */
bool shs_os_notifier_clear(int notifier);

/* A descriptor for event loops. It is readable while the notifier is set, and from when the other
 * end of `socket` (-1 for none) is closed until shs_os_listener_forget. */
int shs_os_listener_open(int notifier, int socket);
void shs_os_listener_forget(int listener, int socket);

#endif
