/* PyTorch's file_system sharing, in both directions. */
#ifndef SHS_CORE_NAME_PYTORCH_H
#define SHS_CORE_NAME_PYTORCH_H

#include "core/memory.h"

/* What PyTorch needs to open a segment. */
struct shs_pytorch_address {
  char manager[108];
  char name[60]; /* with its leading slash */
};

/* Fails if no memory could be exported just now, as for want of a manager. */
int shs_pytorch_prepare(void);
/* For memory whose method is SHS_NAME. Starts the manager if need be. */
int shs_pytorch_export(const struct shs_memory *memory, struct shs_pytorch_address *address);
/* Opens a segment that PyTorch made, or one of ours that it passed back. The memory has at least
 * `bytes`, and its method is SHS_NAME. */
int shs_pytorch_open(const char *manager, const char *name, uint64_t bytes,
                     struct shs_memory **memory);

#endif
