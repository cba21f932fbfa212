/* The names that PyTorch processes have registered with the manager.
 *
 * PyTorch takes no lock, so for a segment of ours the manager holds one on its behalf. PyTorch also
 * registers its own new segments with whichever manager it knows, and counts on that one to remove
 * them after a crash. */
#ifndef SHS_CLI_LINUX_REGISTRY_H
#define SHS_CLI_LINUX_REGISTRY_H

#include <stdbool.h>

/* One client's list, which starts as NULL. */
struct registration;

/* The name need not exist yet. Fails only when memory is out or the client has too many. */
int registry_add(struct registration **list, const char *name);
void registry_free(struct registration **list, const char *name);
/* The client has gone without freeing the rest. */
void registry_abandon(struct registration **list);

/* Removes PyTorch's own segments that no client or process has any more. True if some must wait. */
bool registry_sweep(void);

#endif
