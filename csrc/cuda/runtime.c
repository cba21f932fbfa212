#include "cuda/runtime.h"

#include "core/base/error.h"
#include "core/memory.h"
#include "cuda/load.h"
#include "os/sync.h"

enum stage { UNUSED, STARTING, RUNNING, INHERITED };

static _Atomic enum stage stage;
static int device_count;
static struct shs_os_lock lock = SHS_OS_LOCK_INIT;
static _Thread_local bool has_lock;

static _Atomic bool used[SHS_CUDA_MAX_DEVICES];
static struct {
  _Atomic bool known;
  struct shs_cuda_bus bus;
} buses[SHS_CUDA_MAX_DEVICES];

void shs_cuda_lock(void) {
  SHS_ASSERT(!has_lock && !shs_process_has_lock());
  shs_os_lock(&lock);
  if (SHSTORE_ASSERTIONS)
    has_lock = true;
}

void shs_cuda_unlock(void) {
  SHS_ASSERT(has_lock);
  if (SHSTORE_ASSERTIONS)
    has_lock = false;
  shs_os_unlock(&lock);
}

bool shs_cuda_has_lock(void) {
  return has_lock;
}

static void disown_in_child(void) {
  if (stage != UNUSED)
    stage = INHERITED;
  /* Another thread of the parent may have had the lock, even while the stage was UNUSED. */
  lock = (struct shs_os_lock)SHS_OS_LOCK_INIT;
}

static int start_once(void) {
  static struct shs_fork_hooks hooks = {.in_child = disown_in_child};
  shs_process_lock();
  shs_process_on_fork(&hooks);
  shs_process_unlock();

  shs_cuda_lock();
  if (stage == UNUSED) {
    stage = STARTING;
    device_count = shs_cuda_load();
    stage = device_count > 0 ? RUNNING : UNUSED;
  }
  int status = device_count;
  shs_cuda_unlock();
  return status;
}

int shs_cuda_start(void) {
  enum stage now = stage;
  if (now == INHERITED)
    return shs_fail(EPERM, "cannot use CUDA in a process that was forked after CUDA was used "
                           "(cudaErrorInitializationError); " SHS_CUDA_FORK_ADVICE);
  return now == RUNNING ? device_count : start_once();
}

bool shs_cuda_is_running(void) {
  return stage == RUNNING;
}

int shs_cuda_check_device(int device) {
  int count = shs_cuda_start();
  if (count < 0)
    return count;
  if (device < 0 || device >= count)
    return shs_fail(ENODEV,
                    "there is no device cuda:%d (cudaErrorInvalidDevice); this process sees %d, "
                    "numbered from 0, as CUDA_VISIBLE_DEVICES allows",
                    device, count);
  return 0;
}

static int current_device(void) {
  int device = 0;
  int status = shs_cuda_check(shs_cudart.cudaGetDevice(&device), "tell the current CUDA device");
  return status < 0 ? status : device;
}

int shs_cuda_enter(int device) {
  int status = shs_cuda_check_device(device);
  int previous = status < 0 ? status : current_device();
  if (previous < 0)
    return previous;
  if (previous != device)
    status = shs_cuda_check(shs_cudart.cudaSetDevice(device), "select the CUDA device");
  if (status < 0)
    return status;
  if (!used[device])
    used[device] = true;
  return previous;
}

int shs_cuda_leave(int device, int previous, int status) {
  if (previous == device)
    return status;
  shs_cudart_error error = shs_cudart.cudaSetDevice(previous);
  if (status >= 0 && error != SHS_CUDART_SUCCESS)
    return shs_cuda_check(error, "restore the current CUDA device");
  (void)shs_cuda_failed(error);
  return status;
}

int shs_cuda_wait(int device) {
  int previous = shs_cuda_enter(device);
  if (previous < 0)
    return previous;
  int status = shs_cuda_check(shs_cudart.cudaDeviceSynchronize(), "wait for the CUDA device");
  return shs_cuda_leave(device, previous, status);
}

int shs_cuda_wait_all(void) {
  int count = shs_cuda_start();
  int current = count < 0 ? count : current_device();
  int status = current < 0 ? current : 0;
  for (int device = 0; status == 0 && device < count; device++)
    if (used[device] || device == current)
      status = shs_cuda_wait(device);
  return status;
}

int shs_cuda_bus_of(int device, struct shs_cuda_bus *bus) {
  int status = 0;
  if (!buses[device].known) {
    shs_cuda_lock();
    if (!buses[device].known)
      status = shs_cuda_check(
          shs_cudart.cudaDeviceGetPCIBusId(buses[device].bus.id, sizeof bus->id - 1, device),
          "identify the CUDA device");
    buses[device].known = status == 0;
    shs_cuda_unlock();
  }
  if (status == 0)
    *bus = buses[device].bus;
  return status;
}

int shs_cuda_device_at(const struct shs_cuda_bus *bus) {
  int count = shs_cuda_start();
  if (count < 0)
    return count;
  for (int device = 0; device < count; device++) {
    struct shs_cuda_bus candidate;
    int status = shs_cuda_bus_of(device, &candidate);
    if (status < 0)
      return status;
    if (strncmp(candidate.id, bus->id, sizeof bus->id) == 0)
      return device;
  }
  return shs_fail(ENODEV,
                  "the memory is on the GPU at %.16s, which this process does not see "
                  "(cudaErrorInvalidDevice); add that GPU to CUDA_VISIBLE_DEVICES",
                  bus->id);
}
