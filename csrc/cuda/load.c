#include "cuda/load.h"

#include "core/base/error.h"
#include "cuda/find.h"
#include "cuda/runtime.h"
#include "os/file.h"
#include "os/library.h"
#include "os/system.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const int versions[] = {13, 12, 11};

static int bind_functions(void *library, const char *path) {
#define BIND(result, name, parameters) {#name, &shs_cudart.name},
  static const struct {
    const char *name;
    void *slot;
  } required[] = {SHS_CUDART_FUNCTIONS(BIND)}, optional[] = {SHS_CUDART_OPTIONAL_FUNCTIONS(BIND)};
  for (size_t i = 0; i < COUNT(required); i++)
    if (!shs_os_library_function(library, required[i].name, required[i].slot))
      return shs_fail(ENODEV, "cannot use CUDA: %s is not a CUDA runtime, as it lacks %s", path,
                      required[i].name);
  for (size_t i = 0; i < COUNT(optional); i++)
    (void)shs_os_library_function(library, optional[i].name, optional[i].slot);
  return 0;
}

static void bind_driver_functions(void) {
  void *address = NULL;
  if (shs_cudart.cudaGetDriverEntryPoint != NULL &&
      !shs_cuda_failed(
          shs_cudart.cudaGetDriverEntryPoint("cuMemGetAddressRange", &address, 0, NULL)))
    *(void **)&shs_cudart.cuMemGetAddressRange = address;
}

static int check_version(const char *path) {
  int version = 0;
  int status = shs_cuda_check(shs_cudart.cudaRuntimeGetVersion(&version), "use CUDA");
  int major = version / 1000, newest = versions[0];
  int oldest = versions[COUNT(versions) - 1];
  if (status == 0 && (major < oldest || major > newest))
    return shs_fail(ENODEV, "cannot use CUDA: %s is version %d.%d, and only %d to %d are supported",
                    path, major, version % 1000 / 10, oldest, newest);
  return status;
}

static int count_devices(void) {
  int count = 0;
  shs_cudart_error error = shs_cudart.cudaGetDeviceCount(&count);
  if (error == SHS_CUDART_SUCCESS && count < 1)
    error = SHS_CUDART_NO_DEVICE;
  /* The count is remembered across a fork, after which only a call to the driver fails. */
  struct shs_cuda_bus bus;
  if (error == SHS_CUDART_SUCCESS)
    error = shs_cudart.cudaDeviceGetPCIBusId(bus.id, sizeof bus.id - 1, 0);
  int status = shs_cuda_check(error, "use CUDA");
  if (status < 0)
    return status;
  return count < SHS_CUDA_MAX_DEVICES ? count : SHS_CUDA_MAX_DEVICES;
}

static int start(void *library, const char *path) {
  int status = bind_functions(library, path);
  if (status == 0)
    status = check_version(path);
  if (status == 0)
    status = count_devices();
  if (status > 0)
    bind_driver_functions();
  return status;
}

static int start_named(const char *path) {
  const char *reason;
  void *library = shs_os_library_open(path, &reason);
  if (library == NULL)
    return shs_fail(ENODEV, "cannot use CUDA: the runtime in SHSTORE_CUDART does not load: %s",
                    reason);
  return start(library, path);
}

/* A failure goes on to older versions, since the driver may be too old only for the newest. */
static int start_newest(bool only_loaded, int status) {
  for (size_t i = 0; status < 0 && i < COUNT(versions); i++) {
    const char *file = shs_cuda_runtime_file(versions[i]);
    if (only_loaded && !shs_os_library_is_loaded(file))
      continue;
    void *library = shs_cuda_find_runtime(versions[i]);
    if (library != NULL)
      status = start(library, file);
  }
  return status;
}

int shs_cuda_load(void) {
  char named[SHS_MAX_PATH];
  if (shs_os_trusted_variable("SHSTORE_CUDART", named, sizeof named))
    return start_named(named);
  int status = shs_fail(ENODEV, "cannot use CUDA: no runtime (libcudart, version 11 to 13) was "
                                "found; install the CUDA toolkit, or set SHSTORE_CUDART to it");
  /* The runtime that the program already uses comes first. */
  return start_newest(false, start_newest(true, status));
}
