/* An exporter is a process that has sent device memory of its own. That memory ends with it, so it
 * holds a liveness lock (os/region.h) that its importers test. Call these without shs_cuda_lock. */
#ifndef SHS_CUDA_EXPORTER_H
#define SHS_CUDA_EXPORTER_H

#include "os/region.h"

/* Where the lock is: on a region that the process has open as `fd`, whose label has the random id.
 */
struct shs_cuda_address {
  uint64_t id;
  int32_t pid, fd;
};

struct shs_cuda_exporter {
  struct shs_cuda_address address;
  struct shs_os_region region;
  uint64_t users;
  struct shs_cuda_exporter *next;
};

/* This process's address. The first call takes its lock. */
int shs_cuda_exporter_self(struct shs_cuda_address *address);
/* Starts to watch an exporter, with one descriptor however often it is called. */
int shs_cuda_exporter_watch(const struct shs_cuda_address *address,
                            struct shs_cuda_exporter **exporter);
/* -ESTALE once it has ended. */
int shs_cuda_exporter_check(const struct shs_cuda_exporter *exporter);
void shs_cuda_exporter_release(struct shs_cuda_exporter *exporter);

#endif
