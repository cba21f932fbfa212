/* Stream sockets at paths, between processes of one user. Nothing here raises SIGPIPE. */
#ifndef SHS_OS_LINUX_LOCAL_H
#define SHS_OS_LINUX_LOCAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Room for the longest path that a socket can have, and its terminating zero. */
#define SHS_SOCKET_PATH_ROOM 108

/* Whether `directory` is closed to other users and ours, or could be made so in `parent`. */
bool shs_os_private_directory_fits(const char *parent, const char *directory);
/* Opens such a directory, making it if need be. */
int shs_os_private_directory_open(const char *directory);
/* Removes a socket's path or an empty directory. */
void shs_os_local_remove(const char *path);

/* Replaces whatever was at `path`. */
int shs_os_local_listen(const char *path);
/* Neither waits: -EAGAIN when nobody is there to accept, or the listener has too many waiting.
 * A peer of another user gives -EACCES. */
int shs_os_local_accept(int listener);
int shs_os_local_connect(const char *path);
/* The pid of the process at the other end. */
int shs_os_local_peer(int socket);

/* Sends all of a short message, or gives -ETIMEDOUT. A deadline of 0 only tries. */
int shs_os_local_send(int socket, const void *bytes, size_t length, int64_t deadline);
/* Returns how many bytes came, at least one; or -ETIMEDOUT, or -EPIPE at the end. */
int shs_os_local_receive(int socket, void *bytes, size_t room, int64_t deadline);

#endif
