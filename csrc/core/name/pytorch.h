/* PyTorch's file_system sharing, in both directions. */
#ifndef SHS_CORE_NAME_PYTORCH_H
#define SHS_CORE_NAME_PYTORCH_H

#include "core/memory.h"
#include "core/name/manager.h"

/* What PyTorch needs to open a segment. */
struct shs_pytorch_address {
  char manager[SHS_SOCKET_PATH_ROOM];
  char name[sizeof((struct shs_manager_request *)0)->name]; /* with its leading slash */
};

/* For memory whose method is SHS_NAME. Starts the manager if need be. */
int shs_pytorch_export(const struct shs_memory *memory, struct shs_pytorch_address *address);
/* Opens a segment that PyTorch made, or one of ours that it passed back. The memory has at least
 * `bytes`, and its method is SHS_NAME. */
int shs_pytorch_open(const char *manager, const char *name, uint64_t bytes,
                     struct shs_memory **memory);

/* For shs_name_kind, which has the same method and so receives these references. */
int shs_pytorch_resolve(struct shs_reader *reference, bool use_hold, struct shs_memory **memory);
const char *shs_pytorch_name_of(const struct shs_memory *memory);

#endif
