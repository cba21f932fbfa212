/* A lender is a process that has sent device memory of its own. That memory ends with it, so its
 * borrowers watch a beacon that it lights. Call these without shs_cuda_lock. */
#ifndef SHS_CUDA_LENDER_H
#define SHS_CUDA_LENDER_H

#include <stdint.h>

/* Where the beacon is: on a descriptor of the process, whose label has the random id. */
struct shs_cuda_address {
  uint64_t id;
  int32_t pid, fd;
};

struct shs_cuda_lender {
  struct shs_cuda_address address;
  int fd;
  uint64_t users;
  struct shs_cuda_lender *next;
};

/* This process's address. The first call lights its beacon. */
int shs_cuda_lender_self(struct shs_cuda_address *address);
/* Starts to watch a lender, with one descriptor however often it is called. */
int shs_cuda_lender_watch(const struct shs_cuda_address *address, struct shs_cuda_lender **lender);
/* -ESTALE once it has ended. */
int shs_cuda_lender_check(const struct shs_cuda_lender *lender);
void shs_cuda_lender_release(struct shs_cuda_lender *lender);

#endif
