/* Reaching the manager, the process that removes names whose holders died. It keeps no list of
 * names but looks for itself, so a new one finishes whatever a killed one left. Its socket speaks
 * the protocol of PyTorch's libshm. */
#ifndef SHS_CORE_NAME_LINUX_MANAGER_H
#define SHS_CORE_NAME_LINUX_MANAGER_H

#include <limits.h>

#include "os/linux/local.h"
#include "os/system.h"

/* A manager stays at least this long after anyone connects. */
#define SHS_MANAGER_LINGER (2 * SHS_SECOND)

/* libshm's AllocInfo. A registration is answered with SHS_MANAGER_REPLY, and a free is not. */
struct shs_manager_request {
  int32_t pid;
  uint8_t is_free;
  char name[60]; /* with a leading slash and a terminating zero */
  char unused[3];
};
#define SHS_MANAGER_REPLY "OK"

/* The name in an untrusted request, without its slash; NULL if the request makes no sense. */
const char *shs_manager_request_name(const struct shs_manager_request *request);

/* There is one manager for each user and each shared-memory file system. */
struct shs_manager_address {
  char directory[SHS_SOCKET_PATH_ROOM], socket[SHS_SOCKET_PATH_ROOM];
};
int shs_manager_address(struct shs_manager_address *address);
int shs_manager_program(char path[PATH_MAX]);

/* Starts the manager unless it is running. */
int shs_manager_reach(struct shs_manager_address *address);
/* The same, but ignores failure, and does nothing if it was called a moment ago. */
void shs_manager_summon(void);

#endif
