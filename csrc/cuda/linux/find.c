#include "cuda/find.h"

#include <stdio.h>

#include "os/file.h"
#include "os/library.h"
#include "os/system.h"

const char *shs_cuda_runtime_file(int major) {
  return major == 11 ? "libcudart.so.11.0" : major == 12 ? "libcudart.so.12" : "libcudart.so.13";
}

static void *open_in(const char *root, const char *directory, const char *file) {
  char path[SHS_MAX_PATH];
  const char *reason;
  if (snprintf(path, sizeof path, "%s/%s/%s", root, directory, file) >= (int)sizeof path)
    return NULL;
  return shs_os_library_open(path, &reason);
}

static void *open_under(const char *root, const char *file) {
  void *library = open_in(root, "lib64", file);
  return library != NULL ? library : open_in(root, "lib", file);
}

void *shs_cuda_find_runtime(int major) {
  static const char *const variables[] = {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", NULL};
  const char *file = shs_cuda_runtime_file(major), *reason;
  char root[SHS_MAX_PATH];
  void *library = shs_os_library_open(file, &reason);
  for (const char *const *name = variables; library == NULL && *name != NULL; name++)
    if (shs_os_trusted_variable(*name, root, sizeof root))
      library = open_under(root, file);
  (void)snprintf(root, sizeof root, "/usr/local/cuda-%d", major);
  const char *const usual[] = {"/usr/local/cuda", root, "/opt/cuda", NULL};
  for (const char *const *place = usual; library == NULL && *place != NULL; place++)
    library = open_under(*place, file);
  return library;
}
