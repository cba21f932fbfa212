/* The CUDA runtime of this process: starting it, its lock, and the current device. */
#ifndef SHS_CUDA_RUNTIME_H
#define SHS_CUDA_RUNTIME_H

#include <stdbool.h>

#include "cuda/errors.h"
#include "os/assert.h"

#define SHS_CUDA_MAX_DEVICES 64

/* What names a device in every process, however CUDA_VISIBLE_DEVICES numbers it there. */
struct shs_cuda_bus {
  char id[16];
};

/* Loads the runtime if need be, and returns the number of devices, which is at least 1. */
int shs_cuda_start(void);
/* Whether shs_cuda_start has succeeded in this very process. In a child forked after that, what
 * was inherited is the parent's: it must be left alone, and so must the lock. */
bool shs_cuda_is_running(void);

/* Guards the blocks, the allocator and the other lists of this layer. A driver may fork, so
 * fork() does not wait for this lock, and the runtime is never called under the process lock. */
void shs_cuda_lock(void);
void shs_cuda_unlock(void);
/* Whether this thread has it. For assertions only: other builds do not track it. */
bool shs_cuda_has_lock(void);

/* Starts the runtime, and checks that it has this device. */
int shs_cuda_check_device(int device);
/* Does that and makes the device current. Returns the caller's device, to be given to `leave`. */
int shs_cuda_enter(int device);
/* Gives the caller its device back. Returns `status`, unless only this has failed. */
int shs_cuda_leave(int device, int previous, int status);
/* Waits for all the work that this process has queued on the device, in any stream. */
int shs_cuda_wait(int device);
/* The same for the current device and each that the library has used. It leaves the rest alone,
 * since waiting for a device makes a context on it. */
int shs_cuda_wait_all(void);

int shs_cuda_bus_of(int device, struct shs_cuda_bus *bus);
/* This process's number for the device. */
int shs_cuda_device_at(const struct shs_cuda_bus *bus);

#endif
