#include "cuda/find.h"

#include <stdio.h>

#include "os/file.h"
#include "os/library.h"
#include "os/system.h"

const char *shs_cuda_runtime_file(int major) {
  return major == 11 ? "cudart64_110.dll" : major == 12 ? "cudart64_12.dll" : "cudart64_13.dll";
}

/* The toolkit has it in bin, or from version 13 in bin\x64, and conda in Library\bin. */
static void *open_under(const char *root, const char *file) {
  static const char *const directories[] = {"bin", "bin\\x64", "Library\\bin", NULL};
  char path[SHS_MAX_PATH];
  const char *reason;
  void *library = NULL;
  for (const char *const *inner = directories; library == NULL && *inner != NULL; inner++)
    if (snprintf(path, sizeof path, "%s\\%s\\%s", root, *inner, file) < (int)sizeof path)
      library = shs_os_library_open(path, &reason);
  return library;
}

void *shs_cuda_find_runtime(int major) {
  static const char *const variables[] = {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", NULL};
  const char *file = shs_cuda_runtime_file(major), *reason;
  char root[SHS_MAX_PATH];
  void *library = shs_os_library_open(file, &reason);
  for (const char *const *name = variables; library == NULL && *name != NULL; name++)
    if (shs_os_trusted_variable(*name, root, sizeof root))
      library = open_under(root, file);
  return library;
}
