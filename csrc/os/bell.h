/* A bell is a descriptor that is readable from when it is rung until it is hushed. */
#ifndef SHS_OS_BELL_H
#define SHS_OS_BELL_H

#include <stdbool.h>

int shs_os_bell_open(void);
void shs_os_bell_ring(int bell);
/* Returns whether it was ringing. */
bool shs_os_bell_hush(int bell);

/* A descriptor for event loops. It is readable while the bell rings, and from when the other end
 * of `socket` (-1 for none) is closed until shs_os_listener_forget. */
int shs_os_listener_open(int bell, int socket);
void shs_os_listener_forget(int listener, int socket);

#endif
