/* A poller is a set of sockets, each with a tag. Closing a socket takes it out. */
#ifndef SHS_OS_LINUX_POLLER_H
#define SHS_OS_LINUX_POLLER_H

#include <stdint.h>

int shs_os_poller_open(void);
int shs_os_poller_add(int poller, int socket, void *tag);
/* Gives the tag of one that has something to read: 0, -ETIMEDOUT or -EINTR. */
int shs_os_poller_next(int poller, int64_t deadline, void **tag);

#endif
